import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from validator.workers.embedded.batching import Batcher, Limits
from validator.workers.embedded.metrics import MetricsRegistry
from validator.workers.embedded.status import ServingError

from .harness import eventually, metric

UNTIL_FULL = 120_000_000  # A timeout that no test waits out.


class Doubler:
    """A model behind a batcher, which keeps the batches that it was given."""

    def __init__(self, **limits):
        self.seen, self.metrics, self.may_run = [], MetricsRegistry(), threading.Event()
        self.may_run.set()
        self.batcher = Batcher(self.run, Limits(**limits), self.metrics)

    def run(self, feeds, fetches, deadline):
        self.seen.append(feeds["x"].tolist())
        self.may_run.wait(120)
        return [feeds["x"] * 2]

    def ask(self, x, deadline=math.inf):
        try:
            return self.batcher.run({"x": np.array(x)}, ["y"], deadline)[0].tolist()
        except ServingError as error:
            return str(error)

    def ask_at_once(self, *inputs):
        with ThreadPoolExecutor(len(inputs)) as pool:
            return list(pool.map(self.ask, inputs))


def test_concurrent_requests_share_a_run_and_get_their_own_rows():
    model = Doubler(max_batch_size=4, batch_timeout_micros=UNTIL_FULL)
    assert model.ask_at_once([1], [2, 3], [4]) == [[2], [4, 6], [8]]
    assert [sorted(batch) for batch in model.seen] == [[1, 2, 3, 4]]
    assert metric(model.metrics.page(), "serving:batching_session:wrapped_run_count{}") == 1


def test_a_batch_is_padded_to_an_allowed_size():
    model = Doubler(max_batch_size=8, allowed_batch_sizes=[2, 4, 8])
    assert model.ask([1, 2, 3]) == [2, 4, 6]
    assert [len(batch) for batch in model.seen] == [4]


def test_ragged_requests_fail_together():
    model = Doubler(max_batch_size=2, batch_timeout_micros=UNTIL_FULL)
    for answer in model.ask_at_once([[1]], [[2, 3]]):
        assert "different shapes and padding is turned off" in answer


def test_ragged_requests_are_padded_with_their_first_element():
    model = Doubler(max_batch_size=2, batch_timeout_micros=UNTIL_FULL, pad_variable_length_inputs=True)
    assert model.ask_at_once([[1, 2]], [[3, 4, 5]]) == [[[2, 4, 2]], [[6, 8, 10]]]


def test_a_large_request_is_split():
    model = Doubler(max_batch_size=8, enable_large_batch_splitting=True, max_execution_batch_size=2)
    assert model.ask([1, 2, 3, 4, 5]) == [2, 4, 6, 8, 10]
    assert model.seen == [[1, 2], [3, 4], [5]]


def test_a_full_queue_refuses():
    model = Doubler(max_batch_size=1, max_enqueued_batches=1, num_batch_threads=1)
    model.may_run.clear()
    with ThreadPoolExecutor(3) as pool:
        running = pool.submit(model.ask, [1])
        eventually(lambda: model.seen)
        rivals = [pool.submit(model.ask, [2]) for _ in range(2)]
        eventually(lambda: any(rival.done() for rival in rivals))
        model.may_run.set()
    assert running.result() == [2]
    assert sorted(str(rival.result())[:11] for rival in rivals) == ["UNAVAILABLE", "[4]"]


def test_a_deadline_that_passed_in_the_queue():
    assert Doubler().ask([1], deadline=0).startswith("RESOURCE_EXHAUSTED: Run() timeout exceeded")


@pytest.mark.parametrize(
    ("feeds", "output", "text"),
    [
        ({}, [1], "at least one input tensor"),
        ({"a": 1}, [1], "at least one dimension"),
        ({"a": [1], "b": [1, 2]}, [1], "equal 0th-dimension size"),
        ({"a": [1, 2, 3]}, [1], "Task size 3 is larger than maximum input batch size 2"),
        ({"a": [1]}, 1, "has 0 dimensions"),
        ({"a": [1]}, [1, 2], "0th dimension does not equal"),
    ],
)
def test_what_cannot_be_batched(feeds, output, text):
    batcher = Batcher(lambda *_: [np.array(output)], Limits(max_batch_size=2), MetricsRegistry())
    with pytest.raises(ServingError, match=text):
        batcher.run({name: np.array(value) for name, value in feeds.items()}, ["y"], math.inf)


@pytest.mark.parametrize(("sizes", "text"), [([2, 3], "last entry was 3"), ([3, 2, 4], "monotonically")])
def test_bad_sizes(sizes, text):
    with pytest.raises(ServingError, match=text):
        Doubler(max_batch_size=4, allowed_batch_sizes=sizes)
