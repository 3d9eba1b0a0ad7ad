"""Finds the best settings for one program on one machine."""
