"""Positions, events and visits to zones, kept in SQLite."""
