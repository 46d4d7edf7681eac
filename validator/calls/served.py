"""A version of a model that the server is to load."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from validator.core.findings import Subject
from validator.inputs.request import Expectation, Request
from validator.savedmodel.model import Encoding, SavedModel, Signature
from validator.serving.configs import Batching
from validator.serving.reply import Address


@dataclass(frozen=True)
class ServedModel:
    """One version of one model."""

    name: str
    version: int
    model: SavedModel
    labels: tuple[str, ...] = ()
    batching: Batching | None = None
    lost_links: Mapping[Path, Path] = field(default_factory=dict)  # those that the server cannot follow
    requests: tuple[Request, ...] = ()  # the user's
    expectations: tuple[Expectation, ...] = ()  # for some of those requests
    unserved: tuple[tuple[Path, Address], ...] = ()  # expected answers for a version that is not served
    notes: tuple[str, ...] = ()  # on how the user's files were used

    @property
    def subject(self) -> Subject:
        return Subject(self.name, self.version)


def not_dense(signature: Signature) -> list[str]:
    """The names of its ragged and sparse tensors, which TF Serving cannot feed or fetch."""
    tensors = (*signature.inputs.items(), *signature.outputs.items())
    return [name for name, spec in tensors if spec.encoding is not Encoding.DENSE]


def touches_other_files(model: SavedModel) -> str | None:
    """An op that may read or write files outside the model, for which it needs --trust-model."""
    needs = (model.loading, *(signature.needs for signature in model.signatures.values()))
    return next((str(site) for need in needs for site in need.outside_files), None)


def bytes_on_disk(served: ServedModel) -> int:
    try:
        return sum(path.stat().st_size for path in served.model.path.rglob("*") if path.is_file())
    except OSError:  # the checks of the model report a file that cannot be read
        return 0
