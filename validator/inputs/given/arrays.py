"""NumPy files: one array, or a named one for each input and for any outputs."""

import contextlib
import functools
import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from validator.core.tensors import Tensor, Tensors
from validator.core.text import did_you_mean, listing, shorten
from validator.inputs.given import fit
from validator.inputs.given.fit import MisfitError, Recording, Signatures, located
from validator.inputs.request import Expectation, Origin, Request
from validator.savedmodel.model import Signature
from validator.serving.reply import Address

UNNAMED = "arr_0"  # as np.savez(file, x) names it
_LONE_INPUT = (UNNAMED, "inputs", "instances")
_LONE_OUTPUT = ("outputs", "predictions")
_INPUT, _OUTPUT = "inputs/", "outputs/"  # prefixes, for a name that could be either


@dataclass(frozen=True, eq=False)
class Arrays:
    by_name: Tensors

    @classmethod
    def from_npy(cls, data: bytes) -> "Arrays":
        return cls({UNNAMED: _array(data)})

    @classmethod
    def from_values(cls, values: Mapping[str, object]) -> "Arrays":
        arrays = {str(name): np.asarray(value) for name, value in values.items()}
        for name, array in arrays.items():
            if array.dtype != object:
                continue
            if not all(isinstance(each, str | bytes) for each in array.flat):
                raise MisfitError(f"{name} is an array of objects that are not all strings")
            texts = [each if isinstance(each, bytes) else fit.encoded(each) for each in array.flat]
            arrays[name] = np.array(texts, object).reshape(array.shape)
        return cls(arrays)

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
        yield self._request(file_name, signatures)

    def has_answers(self, signatures: Signatures) -> bool:
        with contextlib.suppress(MisfitError):
            return len(self.by_name) > 1 and bool(self._outputs(self._request("", signatures), signatures))
        return False

    def recordings(self, file_name: str) -> Iterator[Recording]:
        yield Recording("", Address(""), functools.partial(self._expectation, file_name))

    def _request(self, file_name: str, signatures: Signatures) -> Request:
        def convert(signature: Signature) -> Request:
            inputs, _ = self._split(signature)
            return Request(signature.name, fit.fit_arrays(inputs, signature), Origin.GIVEN, file_name)

        return fit.for_best_signature(None, signatures, convert)

    def _outputs(self, request: Request, signatures: Signatures) -> Tensors:
        return self._split(signatures[request.signature])[1]

    def _expectation(self, file_name: str, signatures: Signatures) -> Expectation:
        request = self._request(file_name, signatures)
        signature = signatures[request.signature]
        for name in sorted(signature.inputs.keys() & signature.outputs.keys() & self.by_name.keys()):
            if not self.by_name.keys() & {_INPUT + name, _OUTPUT + name}:
                raise MisfitError(
                    f"{name} is both an input and an output of {signature.name}",
                    f'Save them as np.savez(file, **{{"{_INPUT}{name}": ..., "{_OUTPUT}{name}": ...}}).',
                )
        return Expectation(request, fit.fit_outputs(self._outputs(request, signatures), signature))

    def _split(self, signature: Signature) -> tuple[Tensors, Tensors]:
        """The inputs and the outputs, under the signature's names."""
        inputs: dict[str, Tensor] = {}
        outputs: dict[str, Tensor] = {}
        for key, array in self.by_name.items():
            is_output, name = self._role(key, signature)
            side = outputs if is_output else inputs
            if name in side:
                raise MisfitError(f"it has two arrays for {name}")
            side[name] = array
        return inputs, outputs

    def _role(self, key: str, signature: Signature) -> tuple[bool, str]:
        """Whether the array is an output, and its name in the signature."""
        if key in signature.inputs and _INPUT + key not in self.by_name:
            return False, key
        if key in signature.outputs:
            return True, key
        if key.startswith((_INPUT, _OUTPUT)):
            return key.startswith(_OUTPUT), key.partition("/")[2]
        required = signature.inputs.keys() - signature.defaults.keys() or signature.inputs.keys()
        if key in _LONE_INPUT and len(required) == 1:
            return False, next(iter(required))
        if key in _LONE_OUTPUT and len(signature.outputs) == 1:
            return True, next(iter(signature.outputs))
        raise MisfitError(
            f"{signature.name} has no input or output {shorten(key, 80)}; "
            f"it takes {listing(signature.inputs) or 'no inputs'}, and gives {listing(signature.outputs)}",
            did_you_mean(key, [*signature.inputs, *signature.outputs])
            or "Save each array under one of those names: np.savez(file, NAME=array).",
        )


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
        raise MisfitError(f"it is not a complete NumPy array ({error})") from error
    raise MisfitError(
        "it contains pickled objects, which are never loaded, because loading them runs code",
        "Save text with dtype=str, or dtype=bytes.",
    )
