"""The warehouse's migrations, views and macros, as .sql files."""
