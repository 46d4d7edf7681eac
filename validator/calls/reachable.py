"""A server that answers: one that we launched, or one that was already running."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from validator.core.background import in_background, result_of
from validator.core.deadline import Deadline
from validator.runtimes.interface import Exit
from validator.serving.metrics import Metrics
from validator.serving.reply import Reply

if TYPE_CHECKING:  # their libraries take 0.2 s to import, which can pass while the server starts
    from validator.serving.rest_client import RestClient
    from validator.serving.rpc_client import GrpcClient

T = TypeVar("T")
Client = TypeVar("Client", "GrpcClient", "RestClient")


class Reachable:
    def __init__(self, deadline: Deadline) -> None:
        self.deadline = deadline
        self.grpc: GrpcClient | None = None
        self.rest: RestClient | None = None

    @property
    def client(self) -> "GrpcClient | RestClient":
        client = self.grpc or self.rest
        assert client
        return client

    def close(self) -> None:
        for client in (self.grpc, self.rest):
            if client:
                client.close()

    def call(self, request: Callable[[float], T], seconds: float = math.inf) -> T:
        """Make a blocking request, which is handed its timeout. Raises DeadlineError when time is up."""
        timeout = min(seconds, self.deadline.remaining() + 1)
        result = result_of(in_background(lambda: request(timeout)), self.deadline)
        self.read_log()
        return result

    def status(self, model: str) -> Reply:
        return self.call(partial(self.client.status, model))

    def metrics(self) -> Metrics | None:
        """None unless we launched it: its counters would count other clients' requests too."""

    def read_log(self) -> None:
        """Only a server that we launched shows its log."""

    def wait_for_exit(self, seconds: float) -> Exit | None:
        """Only a server that we launched shows its end."""
