"""The one simulated exchange, compiled. `state` holds its records, and `loop.run` is the only way in."""
