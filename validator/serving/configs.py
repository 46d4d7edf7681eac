"""The text-format files that the server's flags name.

They are read leniently, to learn what to mount and probe. Whether one is valid is for the server to
say, since its fields differ between releases.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from google.protobuf import text_format

from validator.core import protos
from validator.serving import metrics
from validator.serving.flag_table import is_on

_MODEL_CONFIG = ("tensorflow_serving.config.model_server_config_pb2", "ModelServerConfig")
_VALUE = r"""(?:[\s:]*[{<]\s*value)?\s*:\s*("[^"\n]*"|'[^'\n]*'|\[[^\]]{0,500}\]|[\w.+-]{1,30})"""


@dataclass(frozen=True)
class ModelEntry:
    """A model that the server is told to load."""

    name: str
    base_path: str
    latest: int | None = 1  # how many of the newest versions; None for all, or for `specific`
    specific: tuple[int, ...] = ()
    labels: Mapping[str, int] = field(default_factory=dict)

    def served(self, present: Iterable[int]) -> list[int]:
        """Which of the versions on disk the policy picks."""
        if self.specific:
            return sorted(set(self.specific) & set(present))
        return sorted(present)[-(self.latest or 0) :]


@dataclass(frozen=True)
class Batching:
    max_batch_size: int = 1000
    pads: bool = False
    timeout_seconds: float = 0
    max_enqueued_batches: int = 10


def model_entries(text: str) -> list[ModelEntry]:
    """Empty if the file has a mistake, which the server will name better than we could."""
    config = protos.message(*_MODEL_CONFIG)()
    try:
        text_format.Merge(text.lstrip("\N{BYTE ORDER MARK}"), config, allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError):
        return []
    entries = [_entry(model) for model in config.model_config_list.config]
    return (
        entries
        if all(entry.base_path.startswith("/") or "://" in entry.base_path for entry in entries)
        else []
    )


def names_a_model(text: str) -> bool:
    return bool(field_in(text, "base_path"))


def _entry(model: protos.Message) -> ModelEntry:
    policy = model.model_version_policy
    every = policy.WhichOneof("policy_choice") in ("all", "specific")
    latest = None if every else policy.latest.num_versions or 1
    return ModelEntry(
        model.name, model.base_path, latest, tuple(policy.specific.versions), dict(model.version_labels)
    )


def model_config(entries: Iterable[ModelEntry]) -> protos.Message:
    config = protos.message(*_MODEL_CONFIG)()
    for entry in entries:
        model = config.model_config_list.config.add(
            name=entry.name, base_path=entry.base_path, model_platform="tensorflow"
        )
        model.version_labels.update(entry.labels)
        if entry.specific:
            model.model_version_policy.specific.versions.extend(entry.specific)
        elif entry.latest is None:
            model.model_version_policy.all.SetInParent()
        else:
            model.model_version_policy.latest.num_versions = entry.latest
    return config


def without_models(text: str, names: Collection[str]) -> str:
    """`text` is a model config that `model_entries` can read."""
    config = protos.message(*_MODEL_CONFIG)()
    text_format.Merge(text.lstrip("\N{BYTE ORDER MARK}"), config, allow_unknown_field=True)
    models = config.model_config_list.config
    for place in reversed(range(len(models))):
        if models[place].name in names:
            del models[place]
    return str(text_format.MessageToString(config))


def with_base_paths(text: str, moved: Mapping[str, str]) -> str:
    """A model config with other base paths. Only those strings change, so its mistakes stay in."""
    for old, new in moved.items():
        escaped = "".join(f"\\{byte:03o}" for byte in new.encode(errors="surrogateescape"))
        for quote in "\"'":
            text = text.replace(f"{quote}{old}{quote}", f'"{escaped}"')
    return text


def field_in(text: str, name: str) -> str:
    """The value of a field at any depth, without its wrapper or quotes. Empty if it is not set.

    This needs no message type, and tensorflow-serving-api ships only that of the model config.
    """
    found = re.findall(rf"\b{name}\b{_VALUE}", re.sub(r"#.*", "", text))
    return ", ".join(" ".join(value.strip("\"'[]").split()) for value in found)


def batching(text: str) -> Batching:
    def number(name: str, default: int) -> int:
        return int(value) if (value := field_in(text, name)).isdecimal() else default

    return Batching(
        number("max_batch_size", Batching.max_batch_size),
        is_on(field_in(text, "pad_variable_length_inputs")),
        number("batch_timeout_micros", 0) / 1e6,
        number("max_enqueued_batches", Batching.max_enqueued_batches),
    )


def with_number(text: str, name: str, value: int) -> str:
    """Batching parameters in which one field has another value."""
    others = re.sub(rf"\b{name}[\s:]*[{{<][^}}>]*[}}>]\s*[,;]?", "", re.sub(r"#.*", "", text))
    return f"{others}\n{name} {{ value: {value} }}\n"


def metrics_path(text: str) -> str | None:
    path = field_in(text, "path")
    if not is_on(field_in(text, "enable")):
        return None
    return path if path.startswith("/") else metrics.DEFAULT_PATH
