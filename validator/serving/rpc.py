"""The messages and replies of TF Serving's gRPC API."""

from collections.abc import Callable

import numpy as np
from google.protobuf.message import DecodeError

from validator.core import protos
from validator.core.tensors import Tensors, from_proto, to_proto
from validator.serving.reply import MALFORMED, OK, Address, Metadata, Reply, VersionStatus

DEFAULT_REPLY_LIMIT = 4 << 20
"""The most that a gRPC client accepts unless its owner raises the limit."""

METADATA_FIELD = "signature_def"


def api_message(module: str, name: str) -> protos.Message:
    return protos.message(f"tensorflow_serving.apis.{module}_pb2", name)


def aim(request: protos.Message, address: Address, signature: str) -> None:
    spec = request.model_spec
    spec.name, spec.signature_name = address.model, signature
    if address.label:
        spec.version_label = address.label
    elif address.version is not None:
        spec.version.value = address.version


def prediction(address: Address, signature: str, inputs: Tensors) -> protos.Message:
    request = api_message("predict", "PredictRequest")()
    aim(request, address, signature)
    for name, value in inputs.items():
        request.inputs[name].CopyFrom(to_proto(value))
    return request


def read_reply(read: Callable[[bytes], Reply], content: bytes) -> Reply:
    try:
        return read(content)
    except (DecodeError, ValueError) as error:
        return Reply(MALFORMED, error=f"not an answer to this request ({error})")


def read_prediction(content: bytes) -> Reply:
    response = api_message("predict", "PredictResponse").FromString(content)
    outputs = {name: from_proto(tensor) for name, tensor in response.outputs.items()}
    spec = response.model_spec
    packed = any(tensor.tensor_content for tensor in response.outputs.values())
    return Reply(OK, outputs, version=spec.version.value if spec.HasField("version") else None, packed=packed)


def read_classes(content: bytes) -> Reply:
    rows = api_message("classification", "ClassificationResponse").FromString(content).result.classifications
    labels = np.array([[item.label.encode() for item in row.classes] for row in rows], object)
    scores = np.array([[item.score for item in row.classes] for row in rows], np.float32)
    return Reply(OK, {"classes": labels, "scores": scores})


def read_regressions(content: bytes) -> Reply:
    rows = api_message("regression", "RegressionResponse").FromString(content).result.regressions
    return Reply(OK, {"outputs": np.array([row.value for row in rows], np.float32)})


def read_metadata(content: bytes) -> Reply:
    response = api_message("get_model_metadata", "GetModelMetadataResponse").FromString(content)
    signatures = api_message("get_model_metadata", "SignatureDefMap")()
    if not response.metadata[METADATA_FIELD].Unpack(signatures):
        raise ValueError("it holds no signatures")
    return Reply(OK, metadata=Metadata(response.model_spec.version.value, dict(signatures.signature_def)))


def read_status(content: bytes) -> Reply:
    response = api_message("get_model_status", "GetModelStatusResponse").FromString(content)
    versions = {
        each.version: VersionStatus(
            is_loading=each.state in (each.START, each.LOADING),
            error=each.status.error_message if each.state == each.END and each.status.error_code else None,
            has_ended=each.state == each.END,
        )
        for each in response.model_version_status
    }
    return Reply(OK, versions=versions)


def read_reload(content: bytes) -> Reply:
    status = api_message("model_management", "ReloadConfigResponse").FromString(content).status
    return Reply("UNKNOWN", error=status.error_message) if status.error_code else Reply(OK)
