"""The flags of TF Serving 2.19, in the order of its usage text."""

import os
from typing import NamedTuple

Value = bool | int | float | str
_CPUS = os.cpu_count() or 1


class Flag(NamedTuple):
    name: str
    type: str
    default: Value
    help: str
    implemented: bool = True


def _absent(name: str, type: str, default: Value, help: str) -> Flag:
    return Flag(name, type, default, f"{help} Not implemented.", implemented=False)


FLAGS = (
    Flag("port", "int32", 8500, "TCP port for gRPC; 0 turns it off."),
    Flag("grpc_socket_path", "string", "", "Also serve gRPC on this UNIX socket."),
    Flag("rest_api_port", "int32", 0, "TCP port for REST; 0 turns it off."),
    Flag("rest_api_num_threads", "int32", 4 * _CPUS, "REST requests handled at once."),
    Flag("rest_api_timeout_in_ms", "int32", 30000, "Time that a model may take over a REST request."),
    Flag("rest_api_enable_cors_support", "bool", False, "Add CORS headers to REST replies."),
    Flag("enable_batching", "bool", False, "Merge concurrent requests into batches."),
    Flag("allow_version_labels_for_unavailable_models", "bool", False, "Let new labels precede a load."),
    Flag("batching_parameters_file", "string", "", "File with BatchingParameters as text."),
    _absent("enable_per_model_batching_parameters", "bool", False, "Read batch sizes from each model."),
    Flag("model_config_file", "string", "", "File with a ModelServerConfig as text: the models to serve."),
    Flag("model_config_file_poll_wait_seconds", "int32", 0, "Reread the model config this often."),
    Flag("model_name", "string", "default", "Name of the model, if there is no model config."),
    Flag("model_base_path", "string", "", "Folder of numbered versions, if there is no model config."),
    _absent("num_load_threads", "int32", 0, "Threads that load models."),
    _absent("num_unload_threads", "int32", 0, "Threads that unload models."),
    Flag("max_num_load_retries", "int32", 5, "Further attempts after a failed load."),
    Flag("load_retry_interval_micros", "int64", 60_000_000, "Pause between attempts to load."),
    Flag("file_system_poll_wait_seconds", "int32", 1, "Look for new versions this often; 0 looks once."),
    _absent("flush_filesystem_caches", "bool", True, "Drop file caches after a load."),
    Flag("tensorflow_session_parallelism", "int64", 0, "Threads within and between ops; 0 chooses."),
    Flag("tensorflow_session_config_file", "string", "", "File with a session's ConfigProto as text."),
    Flag("tensorflow_intra_op_parallelism", "int64", 0, "Threads within one op; 0 chooses."),
    Flag("tensorflow_inter_op_parallelism", "int64", 0, "Ops run at once; 0 chooses."),
    _absent("use_alts_credentials", "bool", False, "Secure gRPC with ALTS."),
    _absent("ssl_config_file", "string", "", "Secure gRPC with TLS."),
    _absent("platform_config_file", "string", "", "File with a PlatformConfigMap as text."),
    Flag("per_process_gpu_memory_fraction", "float", 0.0, "Share of GPU memory to take; 0 chooses."),
    Flag("saved_model_tags", "string", "serve", "Tags of the graph to load, separated by commas."),
    Flag("grpc_channel_arguments", "string", "", "KEY=VALUE options for gRPC, separated by commas."),
    Flag("grpc_max_threads", "int32", 4 * _CPUS, "gRPC requests handled at once."),
    Flag("enable_model_warmup", "bool", True, "Replay a model's warmup requests as it loads."),
    Flag("num_request_iterations_for_warmup", "int32", 0, "Times to replay each warmup request."),
    Flag("version", "bool", False, "Print the version and exit."),
    Flag("monitoring_config_file", "string", "", "File with a MonitoringConfig as text."),
    _absent("remove_unused_fields_from_bundle_metagraph", "bool", True, "Forget a graph once loaded."),
    _absent("prefer_tflite_model", "bool", False, "Serve model.tflite where there is one."),
    _absent("num_tflite_pools", "int32", _CPUS, "Pools of TFLite interpreters."),
    _absent("num_tflite_interpreters_per_pool", "int32", 1, "TFLite interpreters in a pool."),
    Flag("enable_signature_method_name_check", "bool", False, "Hold each call to the signature's method."),
    Flag("xla_cpu_compilation_enabled", "bool", False, "Allow XLA to compile."),
    Flag("xla_gpu_compilation_enabled", "bool", False, "Allow XLA to compile; the same switch."),
    _absent("enable_profiler", "bool", True, "Offer the profiler over gRPC."),
    _absent("thread_pool_factory_config_file", "string", "", "File that describes custom thread pools."),
    Flag("mixed_precision", "string", "", "Set to bfloat16 to rewrite graphs to that type."),
    _absent("skip_initialize_tpu", "bool", False, "Leave TPUs uninitialised."),
    _absent("enable_grpc_healthcheck_service", "bool", False, "Offer the gRPC health service."),
    _absent("enable_serialization_as_tensor_content", "bool", False, "Send outputs as packed bytes."),
)
