"""Where live bytes and replayed ranges come from."""
