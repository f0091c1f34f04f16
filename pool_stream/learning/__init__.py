"""Learning from verdicts: what review found and missed, and what ranking would find more."""
