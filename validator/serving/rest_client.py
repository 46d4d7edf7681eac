"""Calling TF Serving's REST API."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import requests

from validator.core.tensors import Tensor
from validator.serving import metrics, rest
from validator.serving.access import OPEN, Access
from validator.serving.packed_json import Json
from validator.serving.reply import MALFORMED, NO_CONNECTION, Address, Reply
from validator.serving.rest import MAX_REPLY_BYTES, path_of
from validator.serving.senders import RestSender, Sender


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

    def status(self, model: str, timeout: float) -> Reply:
        return self._call(path_of(Address(model)), None, rest.read_status, timeout)

    def metadata(self, address: Address, timeout: float) -> Reply:
        return self._call(f"{path_of(address)}/metadata", None, rest.read_metadata, timeout)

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
        read = partial(rest.read_outputs, dtypes=dtypes)
        return self._call(f"{path_of(address)}:predict", body, read, timeout)

    def examples(
        self, address: Address, method: str, signature: str, records: Tensor, timeout: float
    ) -> Reply:
        """Call the classify or regress API with serialized `tf.Example` records."""
        body = json.dumps(rest.examples_body(signature, records)).encode()
        read = partial(rest.read_results, method=method)
        return self._call(f"{path_of(address)}:{method}", body, read, timeout)

    def _call(self, path: str, data: bytes | None, read: Callable[[Json], Reply], timeout: float) -> Reply:
        start = time.perf_counter()
        try:
            status, content = self._fetch(path, data, timeout)
        except requests.RequestException as error:
            return Reply(NO_CONNECTION, error=f"the connection failed ({type(error).__name__})")
        except ValueError as error:
            return Reply(MALFORMED, error=str(error))
        seconds = time.perf_counter() - start
        return replace(rest.read_reply(status, content, read), seconds=seconds, size=len(content))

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
