"""The log on stderr, with TensorFlow's line prefix and its switch for silence."""

import logging
import os

_LEVELS = {"1": logging.WARNING, "2": logging.ERROR, "3": logging.CRITICAL}
_LINE = "%(asctime)s.%(msecs)03d000: %(levelname).1s %(filename)s:%(lineno)d] %(message)s"


def _logger() -> logging.Logger:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_LINE, "%Y-%m-%d %H:%M:%S"))
    logger = logging.Logger("server", _LEVELS.get(os.environ.get("TF_CPP_MIN_LOG_LEVEL", ""), logging.INFO))
    logger.addHandler(handler)
    return logger


log = _logger()
