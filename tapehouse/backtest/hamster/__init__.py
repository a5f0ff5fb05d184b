"""Reads hamster-bot's files. Its names are known nowhere else."""
