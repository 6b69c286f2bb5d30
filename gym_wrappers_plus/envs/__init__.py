"""Environments, and the recipes that stack wrappers on them."""
