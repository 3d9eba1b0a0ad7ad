"""Catches the calls of Keras 3, tf-keras and the Keras 2 inside older TensorFlows."""
