"""Judging and fitting the anchors themselves: bundle adjustment, misplaced anchors and surveys."""
