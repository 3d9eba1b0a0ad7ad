"""Puts traced functions and Session runs under a controller, as its targets."""
