import subprocess
import sys

# In a process of its own, since the tests' process never loads TensorFlow.
DECODE = """
import numpy as np
import tensorflow as tf
from validator.inputs.invent.media import PictureFormat, mosaic, picture

for file_format in PictureFormat:
    for channels in (1, 3, 4):
        data = picture(mosaic(np.random.default_rng(0), 9, 21, channels), file_format)
        decoded = getattr(tf.io, f"decode_{file_format.name.lower()}")(data)
        print(file_format.name, channels, *decoded.shape)
"""


def test_tensorflow_decodes_every_format_with_every_number_of_channels():
    done = subprocess.run([sys.executable, "-c", DECODE], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        *("JPEG 1 9 21 1", "JPEG 3 9 21 3", "JPEG 4 9 21 3"),
        *("PNG 1 9 21 1", "PNG 3 9 21 3", "PNG 4 9 21 4"),
        *("GIF 1 1 9 21 3", "GIF 3 1 9 21 3", "GIF 4 1 9 21 3"),
        *("BMP 1 9 21 1", "BMP 3 9 21 3", "BMP 4 9 21 4"),
    ]
