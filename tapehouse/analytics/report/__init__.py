"""A run's HTML report, section by section."""
