"""Small, valid pictures and sounds. Pixels are uint8 arrays of height, width and channels."""

import io
import wave
from enum import Enum, auto

import numpy as np

from validator.core.tensors import Tensor

_BLOCK = 8


class PictureFormat(Enum):
    JPEG = auto()
    PNG = auto()
    GIF = auto()
    BMP = auto()


def mosaic(random: np.random.Generator, height: int, width: int, channels: int) -> Tensor:
    """Flat tiles, which every format stores exactly or nearly so, and compactly."""
    tiles = random.integers(16, 240, (-(-height // _BLOCK), -(-width // _BLOCK), channels), np.uint8)
    return tiles.repeat(_BLOCK, 0).repeat(_BLOCK, 1)[:height, :width]


def picture(pixels: Tensor, file_format: PictureFormat) -> bytes:
    from PIL import Image  # few models take pictures

    if file_format is PictureFormat.JPEG:
        pixels = pixels[..., :3]  # it has no alpha channel
    if pixels.shape[-1] == 1 or file_format is PictureFormat.GIF:  # grey spares GIF a search for a palette
        pixels = pixels[..., 0]
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format.name)
    return buffer.getvalue()


def wav(random: np.random.Generator, samples: int, channels: int) -> bytes:
    """A tone with some noise, so that no band of a spectrogram is empty: 16 bits at 16 kHz."""
    rate = 16000
    tone = np.sin(2 * np.pi * random.uniform(200, 800) * np.arange(samples) / rate)
    signal = 8000 * tone[:, None] + random.uniform(-1000, 1000, (samples, channels))
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((channels, 2, rate, samples, "NONE", ""))
        file.writeframes(signal.astype("<i2").tobytes())
    return buffer.getvalue()
