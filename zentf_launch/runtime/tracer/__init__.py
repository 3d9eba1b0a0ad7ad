"""From Python to graph: traces the eager calls of Keras objects, and guards what they read."""
