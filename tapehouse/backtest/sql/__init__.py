"""SQL strategies: from one query to a signal table for each instrument."""
