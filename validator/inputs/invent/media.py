"""Small, valid pictures and sounds. Pixels are uint8 arrays of height, width and channels."""

import io
import struct
import wave
import zlib

import numpy as np

from validator.core.tensors import Tensor

_BLOCK = 8


def mosaic(random: np.random.Generator, height: int, width: int, channels: int) -> Tensor:
    """Flat tiles, which every format below stores exactly or nearly so, and compactly."""
    tiles = random.integers(16, 240, (-(-height // _BLOCK), -(-width // _BLOCK), channels), np.uint8)
    return tiles.repeat(_BLOCK, 0).repeat(_BLOCK, 1)[:height, :width]


def png(pixels: Tensor) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def bmp(pixels: Tensor) -> bytes:
    height, width, channels = pixels.shape
    rows = b"".join(row.tobytes() + bytes(-width * channels % 4) for row in pixels)
    info = struct.pack("<IiiHHIIiiII", 40, width, height, 1, 8 * channels, 0, len(rows), 0, 0, 0, 0)
    return b"BM" + struct.pack("<III", 54 + len(rows), 0, 54) + info + rows


def gif(pixels: Tensor) -> bytes:
    """With 128 colours each LZW code is one byte, so long as the dictionary is cleared before it grows."""
    height, width, _ = pixels.shape
    palette = bytes(level for index in range(128) for level in (2 * index, 255 - 2 * index, index))
    indices = (pixels[..., 0] // 2).tobytes()
    runs = [b"\x80" + indices[start : start + 100] for start in range(0, len(indices), 100)]
    data = b"".join(bytes([len(run)]) + run for run in [*runs, b"\x81"])
    screen = struct.pack("<HHBBB", width, height, 0xF6, 0, 0)
    return (
        b"GIF89a"
        + screen
        + palette
        + struct.pack("<cHHHHBB", b",", 0, 0, width, height, 0, 7)
        + data
        + b"\0;"
    )


def jpeg(pixels: Tensor) -> bytes:
    """Baseline JPEG that keeps only each block's level, reading the channels as Y, Cb and Cr."""

    def segment(marker: int, data: bytes) -> bytes:
        return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data

    height, width, channels = pixels[..., :3].shape
    ids = range(1, channels + 1)
    frame = struct.pack(">BHHB", 8, height, width, channels) + b"".join(bytes([n, 0x11, 0]) for n in ids)
    segments = (
        segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0"),
        segment(0xDB, bytes([0] + [8] * 64)),  # a step of 8 makes a block's coefficient its level
        segment(0xC0, frame),
        segment(0xC4, bytes([0x00, 0, 0, 0, 12, *bytes(12), *range(12)])),  # a four-bit code for each size
        segment(0xC4, bytes([0x10, 1, *bytes(15), 0])),  # a single code, "end of block"
        segment(0xDA, bytes([channels]) + b"".join(bytes([n, 0]) for n in ids) + b"\0\x3f\0"),
    )
    levels = pixels[::_BLOCK, ::_BLOCK, :channels].reshape(-1, channels).astype(int) - 128
    bits = "".join(map(_jpeg_block, np.diff(levels, axis=0, prepend=0).ravel().tolist()))
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")
    return b"\xff\xd8" + b"".join(segments) + scan + b"\xff\xd9"


def _jpeg_block(change: int) -> str:
    size = abs(change).bit_length()
    digits = format(change if change > 0 else change + (1 << size) - 1, f"0{size}b") if size else ""
    return f"{size:04b}{digits}0"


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
