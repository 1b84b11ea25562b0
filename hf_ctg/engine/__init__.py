"""Runs a transformers model under many prefixes at once. Only this package knows caches, masks and positions."""
