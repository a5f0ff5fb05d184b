"""What is the same live and simulated."""
