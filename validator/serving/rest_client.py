"""Calling TF Serving's REST API."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import requests

from validator.core.tensors import Tensor, Tensors
from validator.serving import metrics
from validator.serving.access import OPEN, Access
from validator.serving.metadata import Metadata, read_json_metadata
from validator.serving.packed_json import Json
from validator.serving.reply import MALFORMED, NO_CONNECTION, Address, Reply
from validator.serving.rest import (
    MAX_REPLY_BYTES,
    examples_body,
    path_of,
    read_outputs,
    read_reply,
    read_results,
)
from validator.serving.senders import RestSender, Sender
from validator.serving.status import VersionStatus, read_json_statuses


class RestClient:
    def __init__(self, host: str, port: int, access: Access = OPEN) -> None:
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._root = f"{'https' if access.is_secure else 'http'}://{place}{access.prefix}"
        self._sender = partial(RestSender, host, port, access)
        self._session = requests.Session()
        self._session.verify = access.ca_file or True
        self._session.headers.update({"Content-Type": "application/json", **access.headers})
        self._session.trust_env = False  # a proxy would not reach the server, and must not see the inputs

    def close(self) -> None:
        self._session.close()

    def sender(self, address: Address) -> Sender:
        return self._sender(f"{path_of(address)}:predict")

    def answers(self, model: str, timeout: float) -> bool:
        """Whether anything speaks HTTP here. An open port is no proof: Docker's proxy accepts early."""
        return self._call(path_of(Address(model)), None, lambda _: {}, timeout).status != NO_CONNECTION

    def versions(self, model: str, timeout: float) -> Mapping[int, VersionStatus] | None:
        """None if there is no connection, and empty if the server does not say."""
        try:
            status, content = self._fetch(path_of(Address(model)), None, timeout)
            return read_json_statuses(content) if status == 200 else {}
        except requests.RequestException:
            return None
        except ValueError:
            return {}

    def metadata(self, address: Address, timeout: float) -> tuple[Reply, Metadata | None]:
        found = []

        def read(reply: Json) -> Tensors:
            found.append(read_json_metadata(reply))
            return {}

        return self._call(f"{path_of(address)}/metadata", None, read, timeout), next(iter(found), None)

    def header(self, model: str, name: str, timeout: float) -> str | None:
        try:
            return self._session.get(self._root + path_of(Address(model)), timeout=timeout).headers.get(name)
        except requests.RequestException:
            return None

    def metrics(self, path: str, timeout: float) -> metrics.Metrics | None:
        try:
            status, content = self._fetch(path, None, timeout)
        except (requests.RequestException, ValueError):
            return None
        return metrics.parse(content.decode(errors="replace")) if status == 200 else None

    def predict(self, address: Address, body: bytes, dtypes: Mapping[str, str], timeout: float) -> Reply:
        """`dtypes` are those of the signature's outputs, which JSON does not carry."""
        return self._call(
            f"{path_of(address)}:predict", body, lambda reply: read_outputs(reply, dtypes), timeout
        )

    def examples(
        self, address: Address, method: str, signature: str, records: Tensor, timeout: float
    ) -> Reply:
        """Call the classify or regress API with serialized `tf.Example` records."""
        body = json.dumps(examples_body(signature, records)).encode()
        return self._call(
            f"{path_of(address)}:{method}", body, lambda reply: read_results(reply, method), timeout
        )

    def _call(self, path: str, data: bytes | None, read: Callable[[Json], Tensors], timeout: float) -> Reply:
        start = time.perf_counter()
        try:
            status, content = self._fetch(path, data, timeout)
        except requests.RequestException as error:
            return Reply(NO_CONNECTION, error=f"the connection failed ({type(error).__name__})")
        except ValueError as error:
            return Reply(MALFORMED, error=str(error))
        seconds = time.perf_counter() - start
        return replace(read_reply(status, content, read), seconds=seconds, size=len(content))

    def _fetch(self, path: str, data: bytes | None, timeout: float) -> tuple[int, bytes]:
        method, content = "GET" if data is None else "POST", bytearray()
        with self._session.request(
            method, self._root + path, data=data, timeout=timeout, stream=True, allow_redirects=False
        ) as response:
            for chunk in response.iter_content(1 << 20):
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise ValueError(f"the reply is longer than {MAX_REPLY_BYTES >> 20} MiB")
            return response.status_code, bytes(content)
