"""The state of each version of a model, as the model status API gives it."""

from dataclasses import dataclass

from google.protobuf import json_format

from validator.core import protos
from validator.serving.rpc import api_message


@dataclass(frozen=True)
class VersionStatus:
    is_loading: bool  # or waiting for its turn
    error: str | None = None  # why it could not be loaded
    has_ended: bool = False  # it was unloaded, or could not be loaded


def read_statuses(content: bytes) -> dict[int, VersionStatus]:
    """Raises DecodeError."""
    return _statuses(_response().FromString(content))


def read_json_statuses(content: bytes) -> dict[int, VersionStatus]:
    """Raises ValueError."""
    try:
        return _statuses(json_format.Parse(content, _response()(), ignore_unknown_fields=True))
    except json_format.ParseError as error:
        raise ValueError(str(error)) from error


def _response() -> protos.Message:
    return api_message("get_model_status", "GetModelStatusResponse")


def _statuses(response: protos.Message) -> dict[int, VersionStatus]:
    return {
        each.version: VersionStatus(
            is_loading=each.state in (each.START, each.LOADING),
            error=each.status.error_message if each.state == each.END and each.status.error_code else None,
            has_ended=each.state == each.END,
        )
        for each in response.model_version_status
    }
