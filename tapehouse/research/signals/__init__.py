"""Replays trade calls that were made elsewhere, and fits their exits."""
