"""Patches that keep a fault of zentf, of a fork or of TensorFlow's server from the program."""
