"""Sending one signature's requests to the server."""

from collections.abc import Callable
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from validator.diagnosis.match import diagnose
from validator.facts.trial import Call, Trial
from validator.inputs.request import Request
from validator.launch.server import Server
from validator.serving import rest
from validator.serving.reply import NO_CONNECTION, Address, Reply

MAX_REST_ELEMENTS = 8_000_000
"""In a request and its reply together. As JSON and Python objects they take some 60 bytes each."""

_DYING = 5  # seconds for the engine to notice that the server is gone


class ServerGoneError(Exception):
    def __init__(self, call: Call) -> None:
        self.call = call


@dataclass(frozen=True)
class Caller:
    """Every method raises ServerGoneError if its request is the server's last."""

    server: Server
    trial: Trial

    def predict(self, request: Request, address: Address | None = None) -> Call:
        """Over gRPC if the deployment has it."""
        how = "gRPC" if self.server.grpc else "REST"
        return self.noted(how, request, self.server.call(self.prediction(request, address)))

    def prediction(self, request: Request, address: Address | None = None) -> Callable[[float], Reply]:
        """The same call, not yet made, for any thread to make."""
        grpc, to = self.server.grpc, address or self.trial.address
        if grpc is None:
            return self._json_prediction(self._body(request), to)
        return lambda timeout: grpc.predict(to, request.signature, request.inputs, timeout)

    def over_rest(self, request: Request) -> Call:
        reply = self.server.call(self._json_prediction(self._body(request), self.trial.address))
        return self.noted("REST", request, reply)

    def as_rows(self, request: Request) -> Call | None:
        body = None if request.row_format else rest.row_body(request.signature, request.inputs)
        if body is None:
            return None
        return self.noted(
            "REST rows", request, self.server.call(self._json_prediction(body, self.trial.address))
        )

    def by_own_api(self, request: Request) -> list[Call]:
        """Call a classify or regress signature as such, over each protocol."""
        method, records = str(self.trial.signature.method), request.inputs.get("inputs")
        calls = []
        for protocol, client in (("gRPC", self.server.grpc), ("REST", self.server.rest)):
            if client is None:
                continue

            def send(timeout: float, examples: Callable[..., Reply] = client.examples) -> Reply:
                try:
                    if records is not None and records.dtype == object:
                        return examples(self.trial.address, method, request.signature, records, timeout)
                except DecodeError:
                    pass
                return Reply("NOT_SENT", error="the API sends tf.Example records to one input named `inputs`")

            calls.append(self.noted(f"{protocol} {method}", request, self.server.call(send)))
        return calls

    def rest_obstacle(self, request: Request, reply: Reply | None) -> str | None:
        """Why this request cannot go over REST, whatever the server's health."""
        signature = self.trial.signature
        if (
            odd := {spec.dtype for spec in (*signature.inputs.values(), *signature.outputs.values())}
            - rest.DTYPES
        ):
            return f"REST cannot carry {' or '.join(sorted(odd))}"
        if not request.inputs:
            return "REST cannot call a signature that has no inputs"
        if any(tensor.size == 0 for tensor in request.inputs.values()):
            return "JSON cannot give the shape of an empty tensor"
        tensors = (*request.inputs.values(), *(reply.outputs.values() if reply else ()))
        if sum(tensor.size for tensor in tensors) > MAX_REST_ELEMENTS:
            return f"the request and its answer hold over {MAX_REST_ELEMENTS:,} elements"
        return None

    def noted(self, how: str, request: Request, reply: Reply) -> Call:
        call = Call(how, request, reply, None if reply.ok else diagnose(reply.error))
        if reply.status == NO_CONNECTION and self.server.wait_for_exit(_DYING):
            raise ServerGoneError(call)
        return call

    def _body(self, request: Request) -> dict[str, rest.Json]:
        rows = rest.row_body(request.signature, request.inputs) if request.row_format else None
        return rows or rest.request_body(request.signature, request.inputs)

    def _json_prediction(self, body: dict[str, rest.Json], address: Address) -> Callable[[float], Reply]:
        client = self.server.rest
        if client is None:
            return lambda _: Reply(NO_CONNECTION, error="REST is off")
        dtypes = {name: spec.dtype for name, spec in self.trial.signature.outputs.items()}
        return lambda timeout: client.predict(address, body, dtypes, timeout)
