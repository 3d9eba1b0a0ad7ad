"""Shortcuts through the loops of Keras: `fit`, `evaluate` and `predict`."""
