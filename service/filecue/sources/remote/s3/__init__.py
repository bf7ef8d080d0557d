"""S3, and stores that speak it."""
