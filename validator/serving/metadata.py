"""A model's signatures, as the metadata API gives them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format

from validator.core import protos
from validator.serving.rpc import api_message

FIELD = "signature_def"


@dataclass(frozen=True)
class Metadata:
    version: int
    signatures: Mapping[str, protos.Message]  # SignatureDefs


def read_metadata(content: bytes) -> Metadata:
    """Raises DecodeError or ValueError."""
    response = api_message("get_model_metadata", "GetModelMetadataResponse").FromString(content)
    signatures = _signature_map()
    if FIELD not in response.metadata or not response.metadata[FIELD].Unpack(signatures):
        raise ValueError("it holds no signatures")
    return Metadata(response.model_spec.version.value, dict(signatures.signature_def))


def read_json_metadata(reply: Any) -> Metadata:
    """Raises ValueError, TypeError or LookupError."""
    try:
        signatures = json_format.ParseDict(
            reply["metadata"][FIELD], _signature_map(), ignore_unknown_fields=True
        )
    except json_format.ParseError as error:
        raise ValueError(str(error)) from error
    return Metadata(int(reply["model_spec"]["version"]), dict(signatures.signature_def))


def _signature_map() -> protos.Message:
    return api_message("get_model_metadata", "SignatureDefMap")()
