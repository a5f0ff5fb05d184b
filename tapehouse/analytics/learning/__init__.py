"""From the trade journal to a classifier that sizes the next trade."""
