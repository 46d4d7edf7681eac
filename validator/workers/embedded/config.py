"""Flags and the files that they name -> settings, or the start-up error that TF Serving gives."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from . import batching
from .flags import ServerOptions
from .log import log
from .messages import BatchingParameters, MonitoringConfig
from .status import Code, ServingError, file_error, invalid


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise file_error(path, error) from error


def models(options: ServerOptions) -> Any:
    if options["model_config_file"]:
        return _parse(options["model_config_file"], ModelServerConfig())
    name, path = options["model_name"], options["model_base_path"]
    if not path:
        raise invalid("Both server_options.model_base_path and server_options.model_config_file are empty!")
    log.info("Building single TensorFlow model file config:  model_name: %s model_base_path: %s", name, path)
    model = {"name": name, "base_path": path, "model_platform": "tensorflow"}
    return ModelServerConfig(model_config_list={"config": [model]})


def session(options: ServerOptions) -> Any:
    config = _parse(options["tensorflow_session_config_file"], ConfigProto())
    both, intra, inter = (options[f"tensorflow_{x}_parallelism"] for x in ("session", "intra_op", "inter_op"))
    if min(both, intra, inter) > 0:
        raise invalid(
            "Either configure server_options.tensorflow_session_parallelism or "
            "(server_options.tensorflow_intra_op_parallelism, "
            "server_options.tensorflow_inter_op_parallelism) separately. You cannot configure all."
        )
    threads = (intra, inter) if max(intra, inter) > 0 else (both, both)
    try:
        config.intra_op_parallelism_threads, config.inter_op_parallelism_threads = threads
    except ValueError as error:
        raise invalid(f"Too many threads: {max(threads)}") from error
    config.gpu_options.per_process_gpu_memory_fraction = options["per_process_gpu_memory_fraction"]
    if (precision := options["mixed_precision"]) == "bfloat16":
        log.info("Running inference with bfloat16 auto mixed precision")
        config.graph_options.rewrite_options.auto_mixed_precision_onednn_bfloat16 = "ON"
    elif precision:
        log.warning("%s auto mixed precision is not supported. Valid option: bfloat16", precision)
    return config


def batch_limits(options: ServerOptions) -> batching.Limits | None:
    path = options["batching_parameters_file"]
    if not options["enable_batching"]:
        if path:
            raise invalid(
                "server_options.batching_parameters_file is set without setting "
                "server_options.enable_batching to true."
            )
        return None
    if not path:
        return batching.Limits(thread_pool_name="model_server_batch_threads")
    fields = _parse(path, BatchingParameters()).ListFields()
    return batching.Limits(**{field.name: getattr(value, "value", value) for field, value in fields})


def metrics_path(options: ServerOptions) -> str | None:
    prometheus = _parse(options["monitoring_config_file"], MonitoringConfig()).prometheus_config
    return (prometheus.path or "/monitoring/prometheus/metrics") if prometheus.enable else None


def grpc_arguments(options: ServerOptions) -> list[tuple[str, int | str]]:
    entries = (entry.partition("=") for entry in options["grpc_channel_arguments"].split(",") if entry)
    return [(key, int(text) if text.removeprefix("-").isdecimal() else text) for key, _, text in entries]


def _parse(path: str, message: Any) -> Any:
    """With no path, the message keeps its defaults."""
    if not path:
        return message
    # TF Serving maps the file into memory, which fails for these two.
    if Path(path).is_dir():
        raise ServingError(Code.NOT_FOUND, f"{path}; No such device")
    if not (content := read_file(Path(path))):
        raise invalid(f"{path}; Invalid argument")
    try:
        return text_format.Parse(content, message)
    except (text_format.ParseError, UnicodeError) as error:
        log.error("Error parsing text-format %s: %s", message.DESCRIPTOR.full_name, error)
        raise invalid(f"Invalid protobuf file: '{path}'") from error
