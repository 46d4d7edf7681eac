"""Whether what a test needs is on this machine."""

import os

import pytest


def need(present, reason):
    """Skip the test without it, except in CI, where everything must be there."""
    if present:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must provide this: {reason}", pytrace=False)
    pytest.skip(reason)
