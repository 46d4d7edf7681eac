"""NumPy files: one array, or a named one for each input."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from validator.core.tensors import Tensor, Tensors
from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError, Signatures, located
from validator.inputs.request import Origin, Request
from validator.savedmodel.model import Signature

_UNNAMED = "arr_0"  # as np.savez(file, x) names it


@dataclass(frozen=True, eq=False)
class Arrays:
    by_name: Tensors

    @classmethod
    def from_npy(cls, data: bytes) -> "Arrays":
        return cls({_UNNAMED: _array(data)})

    @classmethod
    def from_npz(cls, path: Path, limit: int) -> "Arrays":
        arrays = {}
        try:
            with zipfile.ZipFile(path) as archive:
                members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
                fit.check_size(sum(member.file_size for member in members), limit)
                if len(members) < len(archive.infolist()):
                    raise MisfitError("it is a zip archive, but not one of NumPy arrays", fit.FORMS)
                for member in members:
                    name = member.filename.removesuffix(".npy")
                    with located(f"array {name}"), archive.open(member) as file:
                        arrays[name] = _array(file.read(member.file_size))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise MisfitError(f"it is a damaged .npz file ({error})") from error
        return cls(arrays)

    def requests(self, file_name: str, signatures: Signatures) -> Iterator[Request]:
        def convert(signature: Signature) -> Request:
            arrays = self.by_name
            required = signature.inputs.keys() - signature.defaults.keys() or signature.inputs.keys()
            if list(arrays) == [_UNNAMED] and len(required) == 1:
                arrays = dict.fromkeys(required, arrays[_UNNAMED])
            return Request(signature.name, fit.fit_arrays(arrays, signature), Origin.GIVEN, file_name)

        yield fit.for_best_signature(None, signatures, convert)


def _array(data: bytes) -> Tensor:
    """Read by its header, because `np.load` would allocate whatever size the header claims."""
    file = io.BytesIO(data)
    try:
        old = np.lib.format.read_magic(file) == (1, 0)  # type: ignore[no-untyped-call,unused-ignore]
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(file)  # type: ignore[no-untyped-call,unused-ignore]
        if not dtype.hasobject:
            values = np.frombuffer(data, dtype, offset=file.tell())
            return values.reshape(shape, order="F" if fortran else "C")
    except Exception as error:  # NumPy hands the header to Python's parser, which has many ways to object
        raise MisfitError(f"it is not a whole NumPy array ({error})") from error
    raise MisfitError(
        "it holds pickled objects, which we never load, since loading them runs code",
        "Save text with dtype=str, or dtype=bytes.",
    )
