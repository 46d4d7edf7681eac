"""Start-up, in TF Serving's order: settings, then every model, and only then the ports."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

from . import config, grpc_server, native
from .factory import Factory
from .flags import ServerOptions
from .http_server import HttpServer
from .log import log
from .manager import Manager
from .metrics import MetricsRegistry
from .rest_api import RestApi
from .status import ServingError, invalid


@contextlib.contextmanager
def serving(options: ServerOptions) -> Iterator[None]:
    if not options["port"] and not options["grpc_socket_path"]:
        raise invalid(
            "At least one of server_options.grpc_port or server_options.grpc_socket_path must be set."
        )
    host, metrics = os.environ.get("EMBEDDED_SERVER_HOST") or "127.0.0.1", MetricsRegistry()
    manager = _load_models(options, metrics)
    server = grpc_server.start(host, options, manager, metrics)
    try:
        _start_rest(host, options, manager, metrics)
        yield
    finally:
        server.stop(None)


def _load_models(options: ServerOptions, metrics: MetricsRegistry) -> Manager:
    models = config.models(options)
    manager = Manager(Factory(options, metrics), options)
    native.api()  # A TensorFlow that cannot be loaded is a start-up error, not a load to retry.
    if not options["xla_cpu_compilation_enabled"] and not options["xla_gpu_compilation_enabled"]:
        native.disable_xla_compilation()
    manager.configure(models, noun="servable")
    _repeat(options["file_system_poll_wait_seconds"], manager.poll)
    if options["model_config_file"]:
        seconds = options["model_config_file_poll_wait_seconds"]
        _repeat(seconds, lambda: manager.configure(config.models(options)))
    return manager


def _start_rest(host: str, options: ServerOptions, manager: Manager, metrics: MetricsRegistry) -> None:
    port = options["rest_api_port"]
    if not port:
        return
    if port == options["port"]:
        log.error(
            "server_options.http_port cannot be same as grpc_port. Please use a different port for "
            "HTTP/REST API. Skipped exporting HTTP/REST API."
        )
        return
    api = RestApi(manager, metrics, options["rest_api_timeout_in_ms"])
    try:
        server = HttpServer(host, options, api, metrics)
    except (OSError, OverflowError):
        _net_log(f"Couldn't bind to port {port}")
        log.error("Failed to start HTTP Server at localhost:%d", port)
        return
    threading.Thread(target=server.serve_forever, daemon=True).start()
    log.info("Exporting HTTP/REST API at:localhost:%d ...", port)
    _net_log("Entering the event loop ...")


def _net_log(message: str) -> None:
    """TF Serving's HTTP library has a log of its own, which `TF_CPP_MIN_LOG_LEVEL` does not silence."""
    sys.stderr.write(f"NET_LOG: {message}\n")


def _repeat(seconds: int, action: Callable[[], None]) -> None:
    def loop() -> None:
        while True:
            time.sleep(seconds)
            try:
                action()
            except ServingError as error:
                log.error("PollFilesystemAndReloadConfig failed to ReloadConfig: %s", error.message)

    if seconds > 0:
        threading.Thread(target=loop, daemon=True).start()
