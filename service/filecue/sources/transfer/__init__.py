"""Carrying a file from one place to another, and keeping the downloads that result."""
