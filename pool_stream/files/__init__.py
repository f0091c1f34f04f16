"""Recalls and outcomes read from users' files."""
