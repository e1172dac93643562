"""Training and tuning. Needs the `train` extra."""
