"""The poll loop and the triggers. They fetch, ask a rule, and write; runs leave here only through the store."""
