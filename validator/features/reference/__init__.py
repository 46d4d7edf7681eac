"""TensorFlow in Python, as the reference for the server's answers."""
