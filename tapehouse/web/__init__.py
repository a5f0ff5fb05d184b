"""The local workbench."""
