"""Makes a version folder ready to serve: load, batching, warmup, and retries of all three."""

import time
from pathlib import Path

from . import config, loader, warmup
from .batching import Batcher, Run
from .flags import ServerOptions
from .log import log
from .metrics import MetricsRegistry
from .servable import Servable
from .status import ServingError


def identity(name: str, version: int) -> str:
    return f"{{name: {name} version: {version}}}"


class Factory:
    def __init__(self, options: ServerOptions, metrics: MetricsRegistry) -> None:
        self._options, self._metrics = options, metrics
        self._limits = config.batch_limits(options)
        self._session_config = config.session(options)

    def load(self, name: str, version: int, folder: Path) -> Servable:
        who, retries = identity(name, version), self._options["max_num_load_retries"]
        log.info("Approving load for servable version %s", who)
        log.info("Loading servable version %s", who)
        attempt = 0
        while True:
            try:
                return self._attempt(name, version, folder)
            except ServingError as error:
                log.error("Loading servable: %s failed: %s", who, error)
                if attempt >= retries:
                    log.info("Retrying of Loading servable: %s exhausted max_num_retries: %d", who, retries)
                    raise
            attempt += 1
            time.sleep(max(0, self._options["load_retry_interval_micros"]) / 1e6)
            log.info("Retrying of Loading servable: %s retry: %d", who, attempt)

    def _attempt(self, name: str, version: int, folder: Path) -> Servable:
        options = self._options
        settings = type(self._session_config)(
            experimental={"session_metadata": {"name": name, "version": version}}
        )
        settings.MergeFrom(self._session_config)
        session, signatures = loader.load(folder, options["saved_model_tags"].split(","), settings)
        run: Run = session.run
        if self._limits:
            log.info("Wrapping session to perform batch processing")
            run = Batcher(run, self._limits, self._metrics).run
        strict = options["enable_signature_method_name_check"]
        servable = Servable(name, version, signatures, run, self._metrics, strict)
        if options["enable_model_warmup"]:
            warmup.replay(servable, folder, options["num_request_iterations_for_warmup"])
        return servable
