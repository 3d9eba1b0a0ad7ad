"""Paired benchmarks: spawning, measuring, judging and printing are separate modules."""
