"""Many different rows for one signature. One request cannot show that one label in a hundred changes."""

import itertools
import time
from collections import deque
from collections.abc import Iterator

from validator.calls.caller import Caller
from validator.calls.trial import Call, Exchange, Trial
from validator.calls.variations import chosen_position, invented_requests
from validator.inputs.request import Request
from validator.serving.configs import Batching

ROWS = 2000  # a change in 1 label of 100 then shows about 20 times
_SECONDS = 10.0
_SLOWEST = 1.0  # seconds; a slower signature gets no further request
_ROWS_AT_ONCE = 32
_VALUES_AT_ONCE = 1 << 14  # so that a request of ours takes little of the server's memory
_MOST_BYTES = 64 << 20  # of the requests and their answers together, which are kept


def sample(caller: Caller, trial: Trial, batching: Batching | None) -> Iterator[Call]:
    """Answered calls with invented rows, until the trial's own and these make `ROWS` or a limit is met."""
    if trial.chosen is None or min(call.reply.seconds for call in trial.calls() if call.reply.ok) > _SLOWEST:
        return
    request = trial.chosen.request
    values = sum(tensor.size for tensor in request.inputs.values()) // rows_in(request)
    most = batching.max_batch_size if batching else _ROWS_AT_ONCE
    batch = max(1, min(_VALUES_AT_ONCE // max(values, 1), _ROWS_AT_ONCE, most))
    positions = sorted({0, 1, chosen_position(trial)})  # small positive values, signed ones, and what worked
    streams = deque(_calls(caller, trial, position, batch) for position in positions)
    rows, held = sum(rows_in(exchange.request) for exchange in trial.answered), 0
    end = time.monotonic() + _SECONDS
    while streams and rows < ROWS and held < _MOST_BYTES and time.monotonic() < end:
        stream = streams.popleft()
        if call := next(stream, None):
            streams.append(stream)
            rows += rows_in(call.request)
            held += call.size
            yield call


def rows_in(request: Request) -> int:
    """The length of the first axis if all its inputs agree on that, and otherwise one."""
    lengths = request.row_counts
    return max(lengths.pop(), 1) if len(lengths) == 1 else 1


def _calls(caller: Caller, trial: Trial, position: int, batch: int) -> Iterator[Call]:
    """One way of inventing, with a new seed each time, for as long as that gives new and good answers."""
    last: Request | None = None
    for seed in itertools.count(1):
        requests = invented_requests(trial, batch=batch, seed=seed)
        request = next(itertools.islice(requests, position, None), None)
        if request is None or (last and request.same_inputs(last)):
            return
        call = caller.predict(request)
        if Exchange(call).good:
            last = request
            yield call
        elif batch > 1:
            batch = 1
        else:
            return
