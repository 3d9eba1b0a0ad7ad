"""What the program gained, and why not more."""
