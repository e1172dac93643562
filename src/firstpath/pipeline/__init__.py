"""The one path from ranges to fixes, for logs and for streams."""
