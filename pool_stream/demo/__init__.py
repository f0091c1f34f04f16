"""Local servers and demo traffic."""
