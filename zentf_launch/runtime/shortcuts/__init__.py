"""Patches that do TensorFlow's own work in a quicker way, with no build and no race."""
