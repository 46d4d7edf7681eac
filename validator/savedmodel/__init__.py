"""What a SavedModel's files say, read without TensorFlow."""
