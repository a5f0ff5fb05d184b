"""One run: the bar loop and the simulated exchange."""
