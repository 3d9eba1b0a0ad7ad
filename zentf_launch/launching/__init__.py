"""The only code that starts the user's processes or changes their affinity."""
