"""Training configs: one base, and short differences from it."""
