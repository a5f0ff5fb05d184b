"""What every layer shares: instruments, records, time and errors."""
