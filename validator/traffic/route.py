"""The way to one signature over one protocol, for requests that are encoded once and sent many times."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from validator.calls.caller import EXIT_GRACE, rest_body
from validator.calls.reachable import Reachable
from validator.inputs.request import Request
from validator.savedmodel.model import Signature
from validator.serving import rest, rpc
from validator.serving.reply import NO_CONNECTION, Address, Reply
from validator.serving.senders import Sender


@dataclass(frozen=True)
class Route:
    server: Reachable
    protocol: str  # "grpc" or "rest"
    encode: Callable[[Request], bytes]
    decode: Callable[[bytes], Reply]
    connect: Callable[[], Sender]

    def alone(self, request: Request) -> Reply:
        """Raises DeadlineError when the time is up."""
        with closing(self.connect()) as sender:
            return self.ask(sender, request)

    def ask(self, sender: Sender, request: Request) -> Reply:
        body = self.encode(request)
        (got,) = self.server.call(lambda _: [sender.send(body)])  # in a list, so that no refusal raises
        if isinstance(got, bytes):
            return self.decode(got)
        if got.status == NO_CONNECTION:  # so that a later look at the server finds it dead, if it is
            self.server.wait_for_exit(EXIT_GRACE)
        return got


def route_to(server: Reachable, address: Address, signature: Signature, protocol: str | None) -> Route | None:
    """Over gRPC if the server has it, unless `protocol` says otherwise. None if that protocol is off."""
    if server.grpc and protocol != "rest":

        def as_message(request: Request) -> bytes:
            return bytes(rpc.prediction(address, request.signature, request.inputs).SerializeToString())

        return Route(
            server, "grpc", as_message, partial(rpc.read_reply, rpc.read_prediction), server.grpc.sender
        )
    if server.rest and protocol != "grpc":
        dtypes = {name: spec.dtype for name, spec in signature.outputs.items()}
        decode = partial(rest.read_reply, 200, read=partial(rest.read_outputs, dtypes=dtypes))
        return Route(server, "rest", rest_body, decode, partial(server.rest.sender, address))
    return None
