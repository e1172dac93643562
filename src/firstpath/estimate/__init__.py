"""Estimators: ranges and their error distributions in, fixes out."""
