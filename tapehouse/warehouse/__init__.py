"""The DuckDB file: getting data in, proving it, and reading it back."""
