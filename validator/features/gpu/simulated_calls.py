"""The requests that a server gets on a simulated GPU. Their answers are meaningless, and are not kept."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, takewhile

from validator.calls.caller import Caller, ServerGoneError, rest_limit
from validator.calls.served import ServedModel
from validator.calls.trial import Exchange, Trial
from validator.calls.variations import invented_requests
from validator.canaries.calling import ask_canary
from validator.canaries.models import kernel_signature
from validator.inputs.request import Origin, Request
from validator.launch.server import Server
from validator.savedmodel.gpu_work import Kernel
from validator.serving.reply import NO_CONNECTION, REST_TIMEOUT, Reply

_NO_REPLY = (NO_CONNECTION, REST_TIMEOUT, "DEADLINE_EXCEEDED")
_MOST_SHAPES = 2
_SECONDS = 30  # for one request, on top of a multiple of what the CPU took
_TIMES_THE_CPU = 3  # the CPU's first call includes compiling too


def requests_for(served: ServedModel, trial: Trial, on_cpu: Trial | None) -> list[Request]:
    """The largest requests that the server on the CPU answered, or else refused, or else would have got."""
    if on_cpu and on_cpu.chosen:
        given = on_cpu.chosen.request.origin is Origin.GIVEN
        requests = [exchange.request for exchange in (on_cpu.answered if given else [on_cpu.chosen])]
    else:
        requests = [request for request in served.requests if request.signature == trial.signature.name]
    if not requests and on_cpu:  # the search ends at the request that got as far as needing a GPU
        requests = [exchange.request for exchange in on_cpu.exchanges[-1:]]
    requests = requests or list(islice(invented_requests(trial), 1))
    by_size = {sum(tensor.size for tensor in request.inputs.values()): request for request in requests[::-1]}
    return [by_size[size] for size in sorted(by_size, reverse=True)[:_MOST_SHAPES]]


def time_limit(on_cpu: Trial | None) -> float:
    slowest = max((exchange.first.reply.seconds for exchange in on_cpu.exchanges), default=0) if on_cpu else 0
    return _SECONDS + _TIMES_THE_CPU * slowest


def send_requests(server: Server, trial: Trial, requests: Sequence[Request], seconds: float) -> Trial:
    """Stops at the first failure. Unless the trial is `finished`, the server has died or is still busy."""
    caller = Caller(server, trial.address, trial.signature)
    for request in requests:
        if server.grpc is None and rest_limit(trial.signature, request):
            continue
        try:
            call = caller.predict(request, seconds=seconds)
        except ServerGoneError as gone:
            call = gone.call
        call = replace(call, reply=replace(call.reply, outputs={}))
        trial = replace(trial, exchanges=(*trial.exchanges, Exchange(call)))
        if call.reply.status in _NO_REPLY:
            return trial
        if not call.reply.ok:
            break
    return replace(trial, finished=True)


def run_kernels(server: Server, model: str, kernels: Sequence[Kernel]) -> dict[Kernel, Reply]:
    """Call each kernel's canary, and stop at the first that kills the server."""
    replies = ((kernel, ask_canary(server, model, kernel_signature(kernel))) for kernel in kernels)
    return dict(takewhile(lambda pair: pair[1].status != NO_CONNECTION, replies))
