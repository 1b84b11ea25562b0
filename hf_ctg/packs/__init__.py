"""Prefixes, the packs that hold them, and their files."""
