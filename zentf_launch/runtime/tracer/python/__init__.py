"""Records what a call's Python reads, calls and writes, and makes a guard of each read."""
