"""All that runs in the user's process before TensorFlow has been imported."""
