"""The models being served: follows the configuration and the disk, and finds a request's version."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse, ModelVersionStatus

from . import storage
from .factory import Factory, identity
from .flags import ServerOptions
from .log import log
from .servable import Servable
from .status import Code, ServingError, invalid


@dataclass(frozen=True)
class _Version:
    state: int  # a ModelVersionStatus.State
    servable: Servable | None = None
    error: ServingError | None = None


_ENDED = _Version(ModelVersionStatus.END)


class Manager:
    """Changes take turns under one lock. Requests take none: they read tables that are replaced whole."""

    def __init__(self, factory: Factory, options: ServerOptions) -> None:
        self._factory, self._options = factory, options
        self._changing = threading.Lock()
        self._models: dict[str, Any] = {}
        self._versions: dict[str, dict[int, _Version]] = {}

    def configure(self, config: Any, noun: str = "model") -> None:
        """Serve exactly these models. Returns once the new ones are loaded, however long that takes."""
        if not config.WhichOneof("config"):
            log.info("Taking no action for empty config.")
            return
        if not config.HasField("model_config_list"):
            raise invalid("Invalid ServerModelConfig")
        with self._changing:
            models = _checked(config.model_config_list.config)
            for model in models.values():
                self._check_labels(model)
            log.info("Adding/updating models.")
            previous, self._models = self._models, models
            for name in previous.keys() - models.keys():
                self._unload(name, keep=())
                self._versions[name] = dict.fromkeys(self._versions.get(name, {}), _ENDED)
            for name, model in models.items():
                log.info(" (Re-)adding model: %s", name)
                while not self._follow(model) and name not in previous:
                    self._await_next_poll()
            self._require_loaded([name for name in models if name not in previous], noun)
            log.info("Finished adding/updating models")

    def poll(self) -> None:
        with self._changing:
            for model in self._models.values():
                self._follow(model)

    def servable(self, spec: Any) -> Servable:
        loaded = {n: each.servable for n, each in self._versions.get(spec.name, {}).items() if each.servable}
        asked = self._asked_version(spec)
        number = max(loaded, default=0) if asked is None else asked
        if number not in loaded:
            request = f"Latest({spec.name})" if asked is None else f"Specific({spec.name}, {asked})"
            raise ServingError(Code.NOT_FOUND, f"Servable not found for request: {request}")
        return loaded[number]

    def status(self, spec: Any) -> Any:
        versions = self._versions.get(spec.name, {})
        asked = self._asked_version(spec)
        if asked is not None and asked not in versions:
            raise ServingError(Code.NOT_FOUND, f"Could not find version {asked} of model {spec.name}")
        if not versions:
            raise ServingError(Code.NOT_FOUND, f"Could not find any versions of model {spec.name}")
        reply = GetModelStatusResponse()
        for number in sorted(versions, reverse=True) if asked is None else [asked]:
            error = versions[number].error
            status = {"error_code": error.code.name, "error_message": error.message} if error else {}
            reply.model_version_status.add(version=number, state=versions[number].state, status=status)
        return reply

    def metadata(self, spec: Any) -> Any:
        servable = self.servable(spec)
        reply = GetModelMetadataResponse(model_spec=servable.spec())
        reply.metadata["signature_def"].Pack(SignatureDefMap(signature_def=servable.signatures))
        return reply

    def _asked_version(self, spec: Any) -> int | None:
        if not spec.name:
            raise invalid("Missing ModelSpec")
        if not spec.HasField("version_label"):
            return spec.version.value if spec.HasField("version") else None
        labels = self._labels(spec.name)
        if spec.version_label not in labels:
            raise invalid(f"Unrecognized servable version label: {spec.version_label}")
        return labels[spec.version_label]

    def _labels(self, name: str) -> dict[str, int]:
        model = self._models.get(name)
        return dict(model.version_labels) if model else {}

    def _check_labels(self, model: Any) -> None:
        lenient = self._options["allow_version_labels_for_unavailable_models"]
        for label, number in model.version_labels.items():
            moved = self._labels(model.name).get(label, number) != number
            version = self._versions.get(model.name, {}).get(number)
            if not (version and version.servable) and (moved or not lenient):
                raise ServingError(
                    Code.FAILED_PRECONDITION,
                    f"Request to assign label to version {number} of model {model.name}, "
                    "which is not currently available for inference",
                )

    def _await_next_poll(self) -> None:
        seconds = self._options["file_system_poll_wait_seconds"]
        if seconds <= 0:
            threading.Event().wait()
        time.sleep(seconds)

    def _follow(self, model: Any) -> bool:
        """Load and unload as the model's folder demands. Tells whether it holds any version to serve."""
        try:
            wanted = storage.wanted_versions(model)
        except ServingError as error:
            log.error("FileSystemStoragePathSource encountered a filesystem access error: %s", error.message)
            return False
        for number, folder in wanted.items():
            known = self._versions.get(model.name, {}).get(number)
            if not (known and (known.servable or known.error)):
                self._load(model.name, number, folder)
        # An old version keeps serving for as long as its replacement is broken.
        if not wanted or any(self._versions[model.name][number].servable for number in wanted):
            self._unload(model.name, keep=wanted)
        return bool(wanted)

    def _load(self, name: str, number: int, folder: Path) -> None:
        self._set(name, number, _Version(ModelVersionStatus.LOADING))
        try:
            servable = self._factory.load(name, number, folder)
            self._set(name, number, _Version(ModelVersionStatus.AVAILABLE, servable))
            log.info("Successfully loaded servable version %s", identity(name, number))
        except ServingError as error:
            # A fresh error: the traceback of this one would keep the failed session alive.
            fresh = ServingError(error.code, error.message)
            self._set(name, number, _Version(ModelVersionStatus.END, error=fresh))
            log.error("Servable %s cannot be loaded: %s", identity(name, number), error)

    def _unload(self, name: str, keep: Iterable[int]) -> None:
        for number, version in self._versions.get(name, {}).items():
            if version.servable and number not in keep:
                self._set(name, number, _ENDED)
                log.info("Done unloading servable version %s", identity(name, number))

    def _set(self, name: str, number: int, version: _Version) -> None:
        self._versions[name] = {**self._versions.get(name, {}), number: version}

    def _require_loaded(self, names: list[str], noun: str) -> None:
        failures = [
            f"{{{identity(name, number)} due to error: {version.error}}}, "
            for name in names
            for number, version in self._versions[name].items()
            if version.error
        ]
        if failures:
            message = f"{len(failures)} {noun}(s) did not become available: {{{''.join(failures)}}}"
            raise ServingError(Code.UNKNOWN, message)


def _checked(configs: Iterable[Any]) -> dict[str, Any]:
    models = {}
    for model in configs:
        name, platform = model.name, model.model_platform
        if name in models:
            raise invalid(f"Illegal to list model {name} multiple times in config list")
        if not model.base_path.startswith("/") and "://" not in model.base_path:
            raise invalid(
                f"Expected model {name} to have an absolute path or URI; got base_path()={model.base_path}"
            )
        if bool(platform) == bool(model.model_type):
            first, second = ("both", "and") if platform else ("neither", "nor")
            raise invalid(
                f"Illegal setting {first} ModelServerConfig::model_type (deprecated) "
                f"{second} ModelServerConfig::model_platform, model name is {name}"
            )
        if platform not in ("", "tensorflow"):
            raise invalid(f"Model {name} requests unsupported platform {platform}")
        models[name] = model
    return models
