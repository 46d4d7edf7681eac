"""A stand-in for `tensorflow_model_server` on the installed TensorFlow's C library.

It imports nothing from the rest of the project, so that the folder can be copied into an image alone.
"""
