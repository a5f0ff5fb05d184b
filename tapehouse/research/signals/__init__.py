"""Replays trade calls that were made elsewhere, and fits their exits."""

CALLS_SOURCE, REPLAY_SOURCE = "signals.json", "replay.json"
"""The sources of a stored run: its calls, and the settings and plan that decided about them."""
