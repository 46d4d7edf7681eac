"""What record.py starts a server with, and what it then sends."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from google.protobuf.message import Message
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.model_management_pb2 import ReloadConfigRequest
from tensorflow_serving.apis.predict_pb2 import PredictRequest


@dataclass(frozen=True)
class RestCall:
    method: str
    path: str
    body: str | None = None


@dataclass(frozen=True)
class GrpcCall:
    method: str
    request: Message


@dataclass(frozen=True)
class Scenario:
    model: str  # the folder under models/ that is mounted at /models/model
    calls: Sequence[RestCall | GrpcCall]
    flags: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)


def b64(data):
    return {"b64": base64.b64encode(data).decode()}


def get(path):
    return RestCall("GET", path)


def post(body, path="/v1/models/model:predict"):
    return RestCall("POST", path, body if isinstance(body, str) else json.dumps(body))


def predict(signature="", model="model", **inputs):
    tensors = {name: tf.make_tensor_proto(value) for name, value in inputs.items()}
    spec = {"name": model, "signature_name": signature}
    return GrpcCall("Predict", PredictRequest(model_spec=spec, inputs=tensors))


def both(**inputs):
    """The same prediction over REST and over gRPC."""
    lists = {name: np.asarray(value).tolist() for name, value in inputs.items()}
    return [post({"inputs": lists}), predict(**inputs)]


def reload(*models):
    """Load these models beside the first."""
    paths = {name: f"/all/{name}" for name in models} | {"model": "/models/model"}
    entries = [
        {"name": name, "base_path": path, "model_platform": "tensorflow"} for name, path in paths.items()
    ]
    request = ReloadConfigRequest(config={"model_config_list": {"config": entries}})
    return GrpcCall("HandleReloadConfigRequest", request)


XLA = "--xla_cpu_compilation_enabled=true"
NO_RETRY = "--max_num_load_retries=0"
METRICS = "--monitoring_config_file=/config/monitoring"
CONFIG_FILES = {
    "monitoring": 'prometheus_config { enable: true path: "/metrics" }',
    "placement": "log_device_placement: true",
    "batching": "max_batch_size { value: 4 } batch_timeout_micros { value: 1000 }",
    "batching_bad_sizes": "max_batch_size { value: 4 } allowed_batch_sizes: 2 allowed_batch_sizes: 3",
    "models": 'model_config_list { config { name: "a" base_path: "/all/affine" model_platform: "tensorflow" }'
    ' config { name: "b" base_path: "/all/lookup" model_platform: "tensorflow" } }',
    "models_label": 'model_config_list { config { name: "a" base_path: "/all/affine"'
    ' model_platform: "tensorflow" version_labels { key: "stable" value: 1 } } }',
    "models_typo": 'model_config_list { config { name: "a" basepath: "/all/affine" } }',
}
X = [[1.0, 2.0, 3.0]]
JPEG = tf.io.encode_jpeg(np.full((4, 4, 3), 128, np.uint8)).numpy()
FEATURES = {
    "age": tf.train.Feature(float_list={"value": [2]}),
    "city": tf.train.Feature(bytes_list={"value": [b"Oslo"]}),
}
EXAMPLE = tf.train.Example(features=tf.train.Features(feature=FEATURES)).SerializeToString(deterministic=True)
PREDICT = both(x=np.float32(X))
STATUS = GrpcCall("GetModelStatus", GetModelStatusRequest(model_spec={"name": "model"}))
METADATA = GrpcCall(
    "GetModelMetadata",
    GetModelMetadataRequest(model_spec={"name": "model"}, metadata_field=["signature_def"]),
)
COUNTED = [get("/metrics"), *PREDICT, post({"inputs": X * 2}), post({"inputs": X * 2}), get("/metrics")]
BY_DTYPE = {
    "bool": [True, False],
    "uint8": [0, 255],
    "int8": [-128, 127],
    "int16": [-1, 7],
    "int32": [-1, 2**31 - 1],
    "int64": [2**53 + 1, -(2**63)],
    "uint32": [0, 2**32 - 1],
    "uint64": [0, 2**64 - 1],
    "float16": [0.5, 1.0],
    "bfloat16": [0.5, 1.0],
    "float32": [0.1, 16777217.0, 1e-10, 1 / 3, 1e6],
    "float64": [0.1, 1 / 3, 1e300],
    "complex64": [1.0, 2.0],
    "string": ["é猫", 'a"b'],
}
BART = both(input_ids=np.int32([[0] + [5] * 14 + [2]]))
AUTO_JIT = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"

SCENARIOS = {
    "version": Scenario("affine", [], ["--version"]),
    "help": Scenario("affine", [], ["--help"]),
    "protocol": Scenario(
        "affine",
        [
            get("/v1/models/model"),
            get("/v1/models/model/versions/1"),
            get("/v1/models/model/versions/9"),
            get("/v1/models/model/metadata"),
            get("/v1/models/other"),
            get("/"),
            STATUS,
            METADATA,
            *PREDICT,
            post({"instances": X}),
            post({"instances": [{"x": X[0]}]}),
            post({"inputs": X}),
            post({"inputs": [[1, 2, 3]]}),
            post({"inputs": X}, "/v1/models/model/versions/1:predict"),
            post({"inputs": X}, "/v1/models/other:predict"),
            post({"inputs": X}, "/v1/models/model/labels/stable:predict"),
            post({"examples": [{"x": 1}]}, "/v1/models/model:classify"),
            post({"inputs": X, "instances": X}),
            post({}),
            post(""),
            post("{not json"),
            post({"instances": []}),
            post({"inputs": {"wrong": X}}),
            post({"inputs": [[1, 2]]}),
            post({"inputs": [[1, 2, 3], [1]]}),
            post({"inputs": [["a", "b", "c"]]}),
            post({"inputs": X, "signature_name": "nope"}),
            post('{"inputs": [[NaN, Infinity, -Infinity]]}'),
            post({"inputs": [[None, 1, 2]]}),
            post({"inputs": X[0]}),
            predict(wrong=np.float32(X)),
            predict(x=np.float64(X)),
            predict(),
            predict("nope", x=np.float32(X)),
            predict(model="other", x=np.float32(X)),
        ],
    ),
    "dtypes": Scenario(
        "dtypes",
        [
            *(post({"signature_name": dtype, "inputs": values}) for dtype, values in BY_DTYPE.items()),
            *(predict(dtype, x=tf.constant(values, dtype).numpy()) for dtype, values in BY_DTYPE.items()),
            post({"signature_name": "int32", "inputs": [1.0]}),
            post({"signature_name": "uint8", "inputs": [256]}),
            post({"signature_name": "bytes", "inputs": [b64(b"\xff\x00")]}),
            post({"signature_name": "string", "inputs": [b64(b"\xff\x00")]}),
            post({"signature_name": "scalar", "inputs": 1.0}),
            post({"signature_name": "scalar", "instances": [1.0]}),
            post({"signature_name": "two", "inputs": {"a": [1, 2], "b": [3, 4]}}),
            post({"signature_name": "two", "instances": [{"a": 1, "b": 3}]}),
            post({"inputs": [1]}),
        ],
    ),
    "tensor_content": Scenario("affine", PREDICT, ["--enable_serialization_as_tensor_content=true"]),
    "xla_jit_off": Scenario("jit", COUNTED, [METRICS]),
    "xla_jit_on": Scenario("jit", COUNTED, [METRICS, XLA]),
    "xla_jit_gpu_flag": Scenario("jit", PREDICT, ["--xla_gpu_compilation_enabled=true"]),
    "xla_pinned_gpu_without_gpu": Scenario(
        "jit_on_gpu", PREDICT, [XLA, NO_RETRY, "--tensorflow_session_config_file=/config/placement"]
    ),
    "xla_pinned_gpu_default_session": Scenario("jit_on_gpu", PREDICT, [XLA, NO_RETRY]),
    "xla_on_demand_off": Scenario("on_demand", COUNTED, [METRICS]),
    "xla_on_demand_on": Scenario("on_demand", COUNTED, [METRICS, XLA]),
    "xla_autocluster_off": Scenario(
        "clusterable", COUNTED, [METRICS], environment={"TF_XLA_FLAGS": AUTO_JIT}
    ),
    "xla_autocluster_on": Scenario(
        "clusterable", COUNTED, [METRICS, XLA], environment={"TF_XLA_FLAGS": AUTO_JIT}
    ),
    "xla_autocluster_no_cpu_global_jit": Scenario(
        "clusterable", COUNTED, [METRICS, XLA], environment={"TF_XLA_FLAGS": "--tf_xla_auto_jit=2"}
    ),
    "xla_flag_without_xla_model": Scenario("clusterable", COUNTED, [METRICS, XLA]),
    "jax_cpu_off": Scenario("jax_cpu", PREDICT),
    "jax_cpu_on": Scenario("jax_cpu", PREDICT, [XLA]),
    "jax_cuda_on_cpu": Scenario("jax_cuda", PREDICT, [XLA]),
    "bart_generate_off": Scenario("bart_generate", [*BART, get("/metrics")], [METRICS]),
    "bart_generate_on": Scenario("bart_generate", [*BART, get("/metrics")], [METRICS, XLA]),
    "flag_bare": Scenario("jit", PREDICT, ["--xla_cpu_compilation_enabled"]),
    "flag_capital_true": Scenario("jit", PREDICT, ["--xla_cpu_compilation_enabled=True"]),
    "flag_one": Scenario("jit", PREDICT, ["--xla_cpu_compilation_enabled=1"]),
    "flag_yes": Scenario("jit", PREDICT, ["--xla_cpu_compilation_enabled=yes"]),
    "flag_space_false": Scenario("jit", PREDICT, ["--xla_cpu_compilation_enabled", "false"]),
    "flag_single_dash": Scenario("jit", PREDICT, ["-xla_cpu_compilation_enabled=true"]),
    "flag_typo": Scenario("jit", PREDICT, ["--xla_cpu_compilation_enable=true"]),
    "flag_repeated": Scenario("jit", PREDICT, [XLA, "--xla_cpu_compilation_enabled=false"]),
    "flag_after_double_dash": Scenario("jit", PREDICT, ["--", XLA]),
    "flag_bad_number": Scenario("affine", PREDICT, ["--rest_api_timeout_in_ms=soon"]),
    "env_unknown_tf_xla_flag": Scenario(
        "jit", PREDICT, [XLA], environment={"TF_XLA_FLAGS": "--tf_xla_nope=1"}
    ),
    "env_unknown_xla_flag": Scenario("jit", PREDICT, [XLA], environment={"XLA_FLAGS": "--xla_nope=1"}),
    "env_pjrt_device": Scenario("jit", PREDICT, [XLA], environment={"PJRT_DEVICE": "CUDA"}),
    "env_quiet_logs": Scenario("jit", COUNTED, [METRICS, XLA], environment={"TF_CPP_MIN_LOG_LEVEL": "3"}),
    "env_wrong_model_name": Scenario("affine", PREDICT, environment={"MODEL_NAME": "elsewhere"}),
    "py_function": Scenario("py_function", PREDICT, [NO_RETRY]),
    "missing_op": Scenario("text_op", both(s=["a"]), [NO_RETRY]),
    "wrong_tags": Scenario("affine", PREDICT, [NO_RETRY, "--saved_model_tags=serve,gpu"]),
    "wrong_tags_default_retries": Scenario("affine", PREDICT, ["--saved_model_tags=serve,gpu"]),
    "no_version_folder": Scenario("affine/1", [get("/v1/models/model"), *PREDICT]),
    "no_signature": Scenario("no_signature", [get("/v1/models/model/metadata"), *PREDICT]),
    "lookup": Scenario("lookup", both(word=["green", "mauve"])),
    "examples": Scenario(
        "examples",
        [
            post({"instances": [b64(EXAMPLE)]}),
            predict(examples=[EXAMPLE]),
            post({"instances": [""]}),
            post({"instances": ["text"]}),
        ],
    ),
    "image_bytes": Scenario("image_bytes", [post({"instances": [b64(JPEG)]}), post({"instances": ["text"]})]),
    "embedding": Scenario("embedding", [*both(ids=np.int64([[0, 4]])), *both(ids=np.int64([[5]]))]),
    "dropout": Scenario("dropout", [post({"inputs": {"x": X}})] * 2),
    "not_finite": Scenario("not_finite", PREDICT),
    "scalar_output": Scenario("scalar_output", [*PREDICT, post({"instances": X})]),
    "keras3_export": Scenario("keras3_export", [get("/v1/models/model/metadata"), post({"instances": X})]),
    "keras3_saved_directly": Scenario(
        "keras3_saved_directly", [get("/v1/models/model"), post({"instances": X})], [NO_RETRY]
    ),
    "batching": Scenario(
        "affine",
        [*PREDICT, post({"inputs": X * 5}), get("/metrics")],
        [METRICS, "--enable_batching", "--batching_parameters_file=/config/batching"],
    ),
    "batching_file_without_switch": Scenario(
        "affine", PREDICT, ["--batching_parameters_file=/config/batching"]
    ),
    "batching_bad_sizes": Scenario(
        "affine",
        PREDICT,
        [NO_RETRY, "--enable_batching", "--batching_parameters_file=/config/batching_bad_sizes"],
    ),
    "batching_scalar_output": Scenario("scalar_output", PREDICT, ["--enable_batching"]),
    "model_config": Scenario(
        "affine",
        [get("/v1/models/model"), get("/v1/models/a"), post({"inputs": ["red"]}, "/v1/models/b:predict")],
        ["--model_config_file=/config/models"],
    ),
    "model_config_label": Scenario("affine", [], ["--model_config_file=/config/models_label"]),
    "model_config_typo": Scenario("affine", [], ["--model_config_file=/config/models_typo"]),
    "reload_config": Scenario(
        "affine",
        [
            reload("jit"),
            post({"inputs": X}, "/v1/models/jit:predict"),
            reload("jit", "text_op"),
            get("/v1/models/text_op"),
            *PREDICT,
        ],
        [XLA, NO_RETRY],
    ),
}
