"""Tables and device logs, in and out."""
