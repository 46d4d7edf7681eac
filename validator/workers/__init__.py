"""Programs run as child processes: the only code that loads TensorFlow."""
