"""Batches straight from memory, where Keras would build a tf.data pipeline."""
