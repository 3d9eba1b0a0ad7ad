"""Patches that catch the program's calls and writes, and hand them to a controller."""
