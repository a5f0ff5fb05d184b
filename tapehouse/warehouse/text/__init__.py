"""Reads archives of delimited text, several times faster than a general CSV reader."""
