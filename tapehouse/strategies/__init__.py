"""The built-in strategies, written as a user would write them."""
