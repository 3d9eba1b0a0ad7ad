"""Whole programs that `zentf-bench` runs by name. Each prints `answer:`, and most `loop:` too."""
