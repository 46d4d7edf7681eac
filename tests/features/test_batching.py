"""What the probe of a batching server sends, and what is concluded from the answers."""

import itertools

import numpy as np
import pytest

from tests.support.numpy_server import NumpyServer, given, trial_of
from validator.calls.served import ServedModel
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.options import Options
from validator.features.answers.prober import Prober, Sampling
from validator.features.batching.checks import batching
from validator.features.facts import Facts, Models
from validator.features.log.checks import errors
from validator.launch.record import LaunchRecord, Ports
from validator.serving import configs
from validator.serving.metrics import Metrics
from validator.serving.reply import Reply


class Unmerging(NumpyServer):
    """Each request is a batch of its own. Between two looks at its metrics, it refuses every nth."""

    def __init__(self, compute, nth=None):
        super().__init__(compute)
        self.deadline, self.read_log = Deadline(60), lambda: None
        self._nth, self._numbers, self._is_loaded = nth, itertools.count(1), False

    def metrics(self):
        self._is_loaded = not self._is_loaded
        return Metrics({("serving:batching_session:wrapped_run_count", ""): len(self.received)})

    def predict(self, *request):
        if self._nth and self._is_loaded and next(self._numbers) % self._nth == 0:
            return Reply("RESOURCE_EXHAUSTED", error="Server Threadpool Exhausted")
        return super().predict(*request)


def probed(server, rows):
    trial = trial_of({"x": (None, 3)}, {"y": (None, 3)})
    served = ServedModel("model", 1, trial.model, batching=configs.batching(""), requests=(given(x=rows),))
    prober = Prober(server, trial, Sampling(count=1))
    prober.probe(served, ())
    launch = LaunchRecord(True, Ports(8500, None), trials=(prober.trial,))
    return Facts(Deployment(), Options(), Models((served,)), launch)


@pytest.mark.parametrize("rows", [[[1, 2, 4]], [[1, 2, 4], [3, 1, 0]]])
@pytest.mark.parametrize(
    ("compute", "status"), [(lambda x: 2 * x, "pass"), (lambda x: x - x.mean(0), "fail")]
)
def test_mixed_rows_are_found_even_if_no_requests_share_a_batch(compute, status, rows):
    facts = probed(Unmerging(compute), rows)
    assert [finding.status for finding in batching.judge(facts)] == [status]
    assert len(facts.trials[0].different_requests()) == 2


@pytest.mark.parametrize("nth", [None, 5])
def test_refusals_under_our_own_load_prove_no_merging_and_leave_the_log_checked(nth):
    facts = probed(Unmerging(lambda x: np.tanh(x), nth), [[1, 2, 4]])
    assert facts.trials[0].batching.merged is False
    assert [finding.status for check in (batching, errors) for finding in check.judge(facts)] == ["pass"] * 2
