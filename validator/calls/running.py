"""Reaching a server that is already running. Nothing here can change it."""

import math
import re
import socket
import ssl
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar

from validator.calls.reachable import Reachable
from validator.core.deadline import Deadline
from validator.core.errors import BrokenError, UnavailableError, UsageError, ValidatorError
from validator.core.findings import Basis, Subject
from validator.core.options import Options
from validator.core.step_errors import StepError
from validator.core.text import listing
from validator.core.url import ModelUrl, headers_to_send
from validator.savedmodel.model import SavedModel, Signature
from validator.serving.access import Access
from validator.serving.reply import MALFORMED, NO_CONNECTION, Address, Metadata, Reply

T = TypeVar("T")

_ANSWER_SECONDS = 15  # for a connection, and for a question that runs no model
_REFUSED = ("HTTP 401", "HTTP 403", "HTTP 407", "UNAUTHENTICATED", "PERMISSION_DENIED")
_BUSY = ("HTTP 429", "HTTP 502", "HTTP 503", "HTTP 504", "UNAVAILABLE", "DEADLINE_EXCEEDED")
_NO_SUCH_ROUTE = ("HTTP 404", "HTTP 405", "HTTP 501", "NOT_FOUND", "UNIMPLEMENTED", MALFORMED)
_WRITING_VERB = re.compile(
    r"(?<![a-z])(train|fit|learn|update|assign|set|reset|clear|add|insert|put|push|remove|delete|increment|"
    r"write|save|load|restore|init|initialize)(?![a-z])"
)
_CHECK_THE_URL = "Check the URL's scheme, port and path. TF Serving has gRPC on port 8500 and REST on 8501."


class RunningServer(Reachable):
    """Every call raises UnavailableError if it did not get through to the model."""

    def __init__(
        self, url: ModelUrl, headers: Mapping[str, str], ca_file: Path | None, deadline: Deadline
    ) -> None:
        from validator.serving.rest_client import RestClient
        from validator.serving.rpc_client import GrpcClient

        super().__init__(deadline)
        self.address = Address(url.model, url.version, url.label)
        self._url = url
        self._has_answered = False  # true once a reply has shown that this is TF Serving
        trusted = str(ca_file) if ca_file else ssl.get_default_verify_paths().cafile
        self._access = Access(url.is_secure, trusted, headers_to_send(headers), url.prefix)
        self._connect(_tls_context(ca_file) if url.is_secure else None)
        self.grpc = GrpcClient(url.host, url.port, self._access) if url.is_grpc else None
        self.rest = None if url.is_grpc else RestClient(url.host, url.port, self._access)

    def call(self, request: Callable[[float], T], seconds: float = math.inf) -> T:
        result = super().call(request, seconds)
        if isinstance(result, Reply):
            self._require_access(result)
            if _is_unknown_model(result):
                self._explain_absence(result)
            if _is_unknown_route(result) and not self._has_answered:
                raise self._not_tf_serving(result)
            self._require_version(result.version)
            self._has_answered |= result.ok
        return result

    def metadata(self, *, required: bool) -> Metadata | None:
        """None if it is not `required`, and a gateway does not pass the question on."""
        reply = super().call(partial(self.client.metadata, self.address), _ANSWER_SECONDS)
        found = reply.metadata
        self._require_access(reply)
        if _is_unknown_model(reply):
            self._explain_absence(reply)
        if found is None and (required or not _is_unknown_route(reply)):
            raise self._not_tf_serving(reply)
        self._require_version(found.version if found else None)
        self._has_answered = found is not None
        return found

    def _connect(self, context: ssl.SSLContext | None) -> None:
        """One plain connection first: unlike the clients' libraries, it tells why it fails."""
        host, port = self._url.host, self._url.port

        def connect(timeout: float) -> None:
            with socket.create_connection((host, port), timeout) as connection:
                if context:
                    context.wrap_socket(connection, server_hostname=host).close()

        try:
            super().call(connect, _ANSWER_SECONDS)
        except ssl.SSLCertVerificationError as error:
            raise UnavailableError(
                f"The certificate of {host} is not trusted",
                "Use a host name that it was issued for, and give a private CA with --ca-file.",
                cause=f"{error.verify_message.rstrip('.')}.",
            ) from error
        except (ssl.SSLError, ConnectionResetError) as error:
            plain = "grpc" if self._url.is_grpc else "http"
            raise UnavailableError(
                f"The TLS handshake with {host}:{port} failed",
                f"If that port has no TLS, write {plain}://.",
                cause=f"{getattr(error, 'reason', None) or error.strerror}.",
            ) from error
        except (OSError, UnicodeError) as error:
            raise UnavailableError(
                f"Cannot connect to {host}:{port}",
                "Check the host and the port, and that the server is running. No proxy is used.",
                cause=f"{getattr(error, 'strerror', None) or error}.",
            ) from error

    def _require_access(self, reply: Reply) -> None:
        if reply.status in _REFUSED:
            sent = listing(self._access.headers)
            raise UnavailableError(
                f"The server refused {f'the header {sent}' if sent else 'a request with no token'}",
                "Give a valid token, as in --header 'Authorization: Bearer ${TOKEN}'.",
                cause=str(reply),
            )
        if reply.status.startswith("HTTP 3"):
            raise UnavailableError(
                "The server redirects the request",
                "Give the URL that it leads to. If that is a login page, send a token with --header.",
                cause=f"It answered {reply.status}. Redirects are not followed, so that your token is not "
                "sent to another address.",
            )
        if reply.status in _BUSY:
            raise UnavailableError(
                "The server is too busy to answer, or its gateway cannot reach it",
                "Run again once it has started, or when it is less busy.",
                cause=str(reply),
            )
        if reply.status == NO_CONNECTION:
            raise UnavailableError(
                f"The connection to {self._url} broke",
                f"{_CHECK_THE_URL} If they are right, see whether the server has just died.",
                cause=f"{reply.error}.",
            )

    def _require_version(self, answered: int | None) -> None:
        asked = self._url.version
        if None not in (asked, answered) and answered != asked:
            error = BrokenError(
                f"Version {answered} answers a request for version {asked}",
                "Make the gateway or proxy in front of the server pass the version on.",
                cause="TF Serving itself answers with the version that is asked for, or refuses.",
            )
            raise StepError("server.ready", error, Subject(self._url.model), Basis.LIVE)

    def _explain_absence(self, reply: Reply) -> NoReturn:
        """Raises StepError if the server has failed to load the model, and else UnavailableError."""
        url = self._url
        versions = super().call(partial(self.client.status, url.model), _ANSWER_SECONDS).versions
        meant = {number: status for number, status in versions.items() if url.version in (None, number)}
        if any(status.is_loading for status in meant.values()):
            raise UnavailableError(f"Model {url.model} is still loading.", "Run again once it has loaded.")
        if failed := [number for number, status in meant.items() if status.error and not url.label]:
            error = BrokenError(
                f"The server could not load version {max(failed)} of {url.model}",
                "To find the fix, validate the same model with --model and --image.",
                cause=meant[max(failed)].error,
            )
            raise StepError("server.ready", error, Subject(url.model), Basis.LIVE)
        if versions and (url.label or url.version is not None):
            wanted = f"label {url.label}" if url.label else f"version {url.version}"
            fix = f"It knows the versions {listing(map(str, sorted(versions)))}."
            raise UnavailableError(f"The server has no {wanted} of {url.model}", fix, cause=str(reply))
        raise UnavailableError(
            f"The server has no model named {url.model}",
            "Use the name in the server's MODEL_NAME, --model_name or model config.",
            cause=str(reply),
        )

    def _not_tf_serving(self, reply: Reply) -> ValidatorError:
        return UnavailableError(
            f"{self._url} does not answer as TF Serving does",
            f"{_CHECK_THE_URL} If a gateway passes on predictions only, add --model.",
            cause=str(reply),
        )


def _is_unknown_model(reply: Reply) -> bool:
    """Whether the error is TF Serving's own, and not a gateway's 404."""
    return reply.error.startswith(("Servable not found for request", "Unrecognized servable version label"))


def _is_unknown_route(reply: Reply) -> bool:
    """A model's own errors have some of these statuses too."""
    return reply.status in _NO_SUCH_ROUTE and reply.diagnosis is None


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = (
            "it holds no certificate in PEM format." if isinstance(error, ssl.SSLError) else error.strerror
        )
        raise UsageError(f"Cannot read --ca-file {ca_file}", cause=cause) from error
    context.set_alpn_protocols(["h2", "http/1.1"])  # a gRPC server may insist on the first
    return context


def may_write(model: SavedModel, signature: Signature) -> str | None:
    """Why a request to this signature may change the server, if anything suggests that."""
    if sites := (*signature.needs.writes, *signature.needs.outside_files):
        return f"this signature may change the server's state, through {sites[0]}"
    if not model.has_graph and (not signature.inputs or _WRITING_VERB.search(signature.name.lower())):
        return (
            "this signature's name or lack of inputs suggests that it changes the server's state; "
            "pass --model to find out"
        )
    return None


def why_not_called(model: SavedModel, signature: Signature, options: Options) -> str | None:
    return None if signature.name in options.signatures else may_write(model, signature)
