"""The site file, and the floors and zones that it describes."""
