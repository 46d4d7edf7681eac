from contextlib import ExitStack
from functools import cache

import pytest

from tests.runtimes.support import target_for


@pytest.fixture(scope="module")
def opened(docker_client):
    """Each engine is prepared once, whatever the order of the tests."""
    with ExitStack() as stack:

        @cache
        def prepare(name):
            target = target_for(name)
            return (target, *stack.enter_context(target.prepared()))

        yield prepare


@pytest.fixture
def runtime(opened, engine):
    return opened(engine)[1]
