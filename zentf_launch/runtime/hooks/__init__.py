"""Thin adapters between TensorFlow or Keras and the runtime.

Each hook is a module with `patches(config, *packages)`, which raises if the release does not fit.
`install` applies them all or none.
"""
