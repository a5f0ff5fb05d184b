"""What a run means: arrays and tables in, no engine."""
