"""Level-2 order books: their recorded formats, their storage, and reading them back."""
