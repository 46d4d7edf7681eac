"""What a server that is already running said of its model."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from validator.core.options import Options
from validator.savedmodel.model import SavedModel, Signature

_WRITING_VERB = re.compile(
    r"(?<![a-z])(train|fit|learn|update|assign|set|reset|clear|add|insert|put|push|remove|delete|increment|"
    r"write|save|load|restore|init|initialize)(?![a-z])"
)


@dataclass(frozen=True)
class RunningModel:
    signatures: Mapping[str, Signature] | None  # from its metadata, if it gives that
    given: Mapping[str, Signature] | None = None  # as the SavedModel of --model declares them
    awaited_version: int | None = None  # the newest of --model, if the server answers with an older one

    def differences(self) -> Iterator[str]:
        """Between the server's signatures and those of --model, where both are known."""
        served, given = self.signatures, self.given
        if served is None or given is None:
            return
        for name in sorted(served.keys() ^ given.keys()):
            yield f"signature {name} is only {'on the server' if name in served else 'in --model'}"
        for name in sorted(served.keys() & given.keys()):
            theirs, ours = _tensors(served[name]), _tensors(given[name])
            for tensor in sorted(theirs.keys() | ours.keys()):
                there, here = theirs.get(tensor, "absent"), ours.get(tensor, "absent")
                if there != here:
                    yield f"{name}: {tensor} is {there} on the server, and {here} in --model"


def _tensors(signature: Signature) -> dict[str, str]:
    sides = (("input", signature.inputs), ("output", signature.outputs))
    return {f"{side} {name}": str(spec) for side, specs in sides for name, spec in specs.items()}


def may_write(model: SavedModel, signature: Signature) -> str | None:
    """Why a request to this signature may change the server, if anything suggests that."""
    if sites := (*signature.needs.writes, *signature.needs.outside_files):
        return f"this signature may change the server's state, through {sites[0]}"
    if not model.has_graph and (not signature.inputs or _WRITING_VERB.search(signature.name.lower())):
        return (
            "this signature's name or lack of inputs suggests that it changes the server's state; "
            "pass --model to find out"
        )
    return None


def why_not_called(model: SavedModel, signature: Signature, options: Options) -> str | None:
    return None if signature.name in options.signatures else may_write(model, signature)
