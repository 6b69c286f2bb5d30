"""The `gwp` command."""
