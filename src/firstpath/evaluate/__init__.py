"""Scoring fixes against the truth, and reports."""
