"""Edits to a `Graph`. Each returns what it did, for the report."""
