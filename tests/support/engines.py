"""Whether what a test needs is on this machine."""

import os

import pytest


def need(present, reason):
    """Skip the test without it, unless the run has promised that everything is there."""
    if present:
        return
    if os.environ.get("VALIDATE_SERVING_TEST_REQUIRE_ENGINES"):
        pytest.fail(f"VALIDATE_SERVING_TEST_REQUIRE_ENGINES is set, but: {reason}", pytrace=False)
    pytest.skip(reason)
