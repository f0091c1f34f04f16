"""The pools in Redis."""
