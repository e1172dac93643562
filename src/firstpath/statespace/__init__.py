"""The tracker's equations: its state, motion, measurements and noise. docs/filter.md sets them out."""
