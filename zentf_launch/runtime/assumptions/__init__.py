"""What a build may assume of a call, and how close to TensorFlow it must come."""
