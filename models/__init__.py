"""Ordinary TensorFlow programs and benchmark models. None of them knows the launcher."""
