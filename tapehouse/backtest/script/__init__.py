"""Script tests: a strategy against a market that is written out line by line."""
