"""Lives in the user's process. Imports only the standard library, NumPy and TensorFlow."""
