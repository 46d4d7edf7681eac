"""Sending one signature's requests to the server."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from google.protobuf.message import DecodeError

from validator.calls.reachable import Reachable
from validator.calls.trial import Call, Transport
from validator.inputs.request import Request
from validator.savedmodel.model import Signature
from validator.serving import rest
from validator.serving.reply import NO_CONNECTION, NOT_SENT, Address, Reply

MAX_REST_ELEMENTS = 8_000_000
"""In a request and its reply together. As JSON and Python objects they take some 60 bytes each."""

EXIT_GRACE = 5  # seconds for the engine to notice that the server is gone


class ServerGoneError(Exception):
    def __init__(self, call: Call) -> None:
        self.call = call


@dataclass(frozen=True)
class Caller:
    """Every method that sends a request raises ServerGoneError if the server dies during it."""

    server: Reachable
    address: Address
    signature: Signature

    def predict(self, request: Request, seconds: float = math.inf) -> Call:
        """Over gRPC if the deployment has it. `seconds` is a time limit besides the deadline."""
        transport = Transport.GRPC if self.server.grpc else Transport.REST
        return self.record(transport, request, self.server.call(self.prediction(request), seconds))

    def prediction(self, request: Request) -> Callable[[float], Reply]:
        """A function that sends the request as `predict` would, given a timeout. Any thread may call it."""
        if grpc := self.server.grpc:
            return partial(grpc.predict, self.address, request.signature, request.inputs)
        return self._json_prediction(request)

    def over_rest(self, request: Request) -> Call:
        return self.record(Transport.REST, request, self.server.call(self._json_prediction(request)))

    def as_rows(self, request: Request) -> Call | None:
        if request.row_format or not rest.has_rows(request.inputs):
            return None
        send = self._json_prediction(replace(request, row_format=True))
        return self.record(Transport.REST_ROWS, request, self.server.call(send))

    def by_own_api(self, request: Request) -> Iterator[Call]:
        """Call a classify or regress signature as such, over each protocol."""
        method, records = str(self.signature.method), request.inputs.get("inputs")
        for protocol, client in ((Transport.GRPC, self.server.grpc), (Transport.REST, self.server.rest)):
            if client is None:
                continue
            reply = Reply(NOT_SENT, error="the API sends tf.Example records to one input named `inputs`")
            if records is not None and records.dtype == object:
                with suppress(DecodeError):
                    send = partial(client.examples, self.address, method, request.signature, records)
                    reply = self.server.call(send)
            yield self.record(Transport(f"{protocol} {method}"), request, reply)

    def record(self, transport: Transport, request: Request, reply: Reply) -> Call:
        call = Call(transport, request, reply)
        if reply.status == NO_CONNECTION and self.server.wait_for_exit(EXIT_GRACE):
            raise ServerGoneError(call)
        return call

    def _json_prediction(self, request: Request) -> Callable[[float], Reply]:
        assert self.server.rest
        dtypes = {name: spec.dtype for name, spec in self.signature.outputs.items()}
        return partial(self.server.rest.predict, self.address, rest_body(request), dtypes)


def rest_limit(signature: Signature, request: Request, reply: Reply | None = None) -> str | None:
    """Why a request cannot go over REST, whatever the server's health."""
    if dtypes := not_for_rest(signature):
        return f"REST cannot carry {' or '.join(dtypes)}"
    if any(spec.declared_dtype for spec in (*signature.inputs.values(), *signature.outputs.values())):
        return "REST Predict reads an input as its declared dtype, which is wrong"
    if not request.inputs:
        return "REST cannot call a signature that has no inputs"
    if any(tensor.size == 0 for tensor in request.inputs.values()):
        return "JSON cannot give the shape of an empty tensor"
    tensors = (*request.inputs.values(), *(reply.outputs.values() if reply else ()))
    if sum(tensor.size for tensor in tensors) > MAX_REST_ELEMENTS:
        return f"the request and its answer hold over {MAX_REST_ELEMENTS:,} elements"
    return None


def not_for_rest(signature: Signature) -> list[str]:
    """Its dtypes that the server's JSON layer cannot read or write."""
    specs = (*signature.inputs.values(), *signature.outputs.values())
    return sorted({spec.dtype for spec in specs} - rest.DTYPES)


def rest_body(request: Request) -> bytes:
    rows = request.row_format and rest.has_rows(request.inputs)
    return rest.encode_request(request.signature, request.inputs, rows=rows)
