"""Frozen, array-backed types, limits and the one error class. Seconds, metres and dBm throughout."""
