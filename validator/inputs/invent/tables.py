"""The keys of a lookup table, from the constants or the asset that fill it."""

import os
from pathlib import Path

from validator.core import protos
from validator.inputs.invent.flow import Flow, Op, Place, Use
from validator.savedmodel.graph import Ref, attribute, text_attribute
from validator.savedmodel.loading import asset_tensors

_MOST_KEYS = 200
_MOST_BYTES = 64 << 10
_MOST_BYTES_OF_ALL_KEYS = 64 << 20
_LINE_NUMBER, _WHOLE_LINE = -1, -2


class LookupTables:
    def __init__(self, flow: Flow, folder: Path, meta_graph: protos.Message, *, whole: bool = False) -> None:
        """Unless `whole`, only the first few keys of each table are read."""
        self._most_keys = None if whole else _MOST_KEYS
        self._most_bytes = _MOST_BYTES_OF_ALL_KEYS if whole else _MOST_BYTES
        self._flow = flow
        self._assets_folder = folder / "assets"
        self._assets = asset_tensors(meta_graph)
        self._keys: dict[Op, list[bytes]] = {}

    def keys(self, use: Use) -> list[bytes]:
        """Those of the table in which this use looks a key up, with numbers as their digits.

        There are none if it is no lookup, or if the checkpoint fills the table.
        """
        is_lookup = use.op.type.startswith("LookupTableFind") and use.slot == 1
        table = self._flow.maker(use.op.input(0)) if is_lookup else None
        if table is None:
            return []
        if table not in self._keys:
            self._keys[table] = next(filter(None, map(self._keys_given_by, self._users(table))), [])
        return self._keys[table]

    def _users(self, op: Op) -> list[Op]:
        return [use.op for output in self._flow.outputs(op) for use in self._flow.uses(output)]

    def _keys_given_by(self, op: Op) -> list[bytes]:
        if op.type.startswith("InitializeTableFromTextFile"):
            return self._keys_in_file(op)
        if not op.type.startswith(("InitializeTable", "LookupTableImport")):
            return []
        keys = self._flow.constant(op.input(1))
        ids = self._flow.constant(op.input(2)) if self._most_keys is None else None
        if keys is not None and ids is not None and ids.shape == keys.shape and ids.dtype.kind == "i":
            keys = keys.ravel()[ids.ravel().argsort()]  # so that the last key has the highest id
        first = [] if keys is None else keys.ravel()[: self._most_keys].tolist()
        return [key if isinstance(key, bytes) else str(key).encode() for key in first]

    def _keys_in_file(self, op: Op) -> list[bytes]:
        lines = self._asset_lines(op.input(1))
        if (most := attribute(op.node, "vocab_size").i) > 0:
            lines = lines[:most]
        column = attribute(op.node, "key_index").i
        if column == _LINE_NUMBER:
            return [b"%d" % (number + attribute(op.node, "offset").i) for number in range(len(lines))]
        if column <= _WHOLE_LINE:
            return lines
        rows = (line.split(text_attribute(op.node, "delimiter").encode() or b"\t") for line in lines)
        return [row[column] for row in rows if column < len(row)]

    def _asset_lines(self, path: Place) -> list[bytes]:
        name = self._asset_name(path)
        if name is None:
            return []
        try:
            file = Path(os.path.realpath(self._assets_folder / name))
            # Keys end up in reports, so a model must not be able to point us at another file.
            if not file.is_relative_to(self._assets_folder.parent.resolve()) or not file.is_file():
                return []
            with file.open("rb") as stream:
                data = stream.read(self._most_bytes)
        except (OSError, ValueError):
            return []
        lines = data.splitlines()
        return (lines[:-1] if len(data) == self._most_bytes else lines)[: self._most_keys]

    def _asset_name(self, path: Place) -> str | None:
        maker = self._flow.maker(path)
        if maker and maker.type == "VarHandleOp":  # TensorFlow 2 keeps the path in a variable
            setter = next((op for op in self._users(maker) if op.type == "AssignVariableOp"), None)
            maker = self._flow.maker(setter.input(1)) if setter else None
        return self._assets.get(Ref(maker.name)) if maker else None
