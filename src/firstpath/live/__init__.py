"""The live service: sources, sinks and the map, around the streaming tracker. It needs the `live` extra."""
