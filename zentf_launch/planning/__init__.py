"""Decides how a program is run, without running it."""
