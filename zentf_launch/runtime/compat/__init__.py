"""The one way to TensorFlow's and Keras's private parts, which differ between releases."""
