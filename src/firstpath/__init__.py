"""UWB indoor positioning: ranges in, accurate positions with an honest uncertainty out."""
