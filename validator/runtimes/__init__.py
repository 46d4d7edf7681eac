"""Where a program runs. Nothing here knows of TF Serving."""
