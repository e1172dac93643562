"""Simulated UWB, from the pulse to the building."""
