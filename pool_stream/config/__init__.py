"""YAML and the environment, turned into validated rules."""
