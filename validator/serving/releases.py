"""What is known of official TF Serving releases, from their build files and `main.cc`.

This is the fallback when the image itself cannot tell us. A release newer than any named here is
taken to have all that the newest has.
"""

import re

Release = tuple[int, int]

CPU_COMPILER_SINCE: Release = (2, 5)
CUDA_COMPILER_SINCE: Release = (2, 18)  # and only in the -gpu image
CUDA_TOOLS_SINCE: Release = (2, 15)

# The highest XlaCallModule version that each release reads. Later ones are left to the live probe.
_MODULE_VERSIONS: dict[Release, int] = {(2, 14): 8, (2, 15): 9} | {(2, n): 9 for n in range(16, 20)}

_FLAGS: dict[Release, str] = {
    (2, 4): """
        allow_version_labels_for_unavailable_models:bool batching_parameters_file:string
        enable_batching:bool enable_model_warmup:bool enable_signature_method_name_check:bool
        file_system_poll_wait_seconds:int32 flush_filesystem_caches:bool grpc_channel_arguments:string
        grpc_socket_path:string load_retry_interval_micros:int64 max_num_load_retries:int32
        model_base_path:string model_config_file:string model_config_file_poll_wait_seconds:int32
        model_name:string monitoring_config_file:string per_process_gpu_memory_fraction:float
        platform_config_file:string port:int32 prefer_tflite_model:bool
        remove_unused_fields_from_bundle_metagraph:bool rest_api_num_threads:int32 rest_api_port:int32
        rest_api_timeout_in_ms:int32 saved_model_tags:string ssl_config_file:string
        tensorflow_inter_op_parallelism:int64 tensorflow_intra_op_parallelism:int64
        tensorflow_session_parallelism:int64 version:bool""",
    (2, 5): """
        enable_profiler:bool grpc_max_threads:int32 num_load_threads:int32
        num_tflite_interpreters_per_pool:int32 num_tflite_pools:int32 num_unload_threads:int32
        rest_api_enable_cors_support:bool xla_cpu_compilation_enabled:bool""",
    (2, 6): "thread_pool_factory_config_file:string use_alts_credentials:bool",
    (2, 8): "num_request_iterations_for_warmup:int32 tensorflow_session_config_file:string",
    (2, 11): "enable_per_model_batching_parameters:bool",
    (2, 15): "enable_grpc_healthcheck_service:bool mixed_precision:string skip_initialize_tpu:bool",
    (2, 18): "xla_gpu_compilation_enabled:bool",
    (2, 19): "enable_serialization_as_tensor_content:bool",
}


def release_of(version: str | None) -> Release | None:
    """`2.18.0-rc0+dev.sha.1a2b` is release 2.18: most final releases kept their `-rc`. Master says 0.0.0."""
    match = re.match(r"(\d{1,4})\.(\d{1,4})", version or "")
    release = (int(match[1]), int(match[2])) if match else None
    return None if release == (0, 0) else release


def name_of(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


def flags_of(release: Release | None) -> dict[str, str]:
    """Flag name -> type; for an unknown release, every flag that any release has."""
    lists = (flags for since, flags in _FLAGS.items() if release is None or since <= release)
    return dict(flag.split(":") for flags in lists for flag in flags.split())


def first_with_flag(name: str) -> Release | None:
    return next((since for since in _FLAGS if name in flags_of(since)), None)


def newest_module_version(release: Release | None) -> int | None:
    return _MODULE_VERSIONS.get(release) if release else None
