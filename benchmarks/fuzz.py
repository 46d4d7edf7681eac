"""Fuzz the parsers that we wrote: any exception but their own kinds of refusal is a find.

Usage: python benchmarks/fuzz.py TARGET [libFuzzer options, such as -max_total_time=60] [CORPUS...]

Needs atheris. Keep each find as a case in that parser's tests.
"""

import contextlib
import io
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["validator", "tarfile", "zipfile"]):
    from validator.commands.explain import explain
    from validator.core import shell, values
    from validator.core.deployment import Change
    from validator.core.errors import ValidatorError
    from validator.core.report import Source
    from validator.deployments import edits, env_files
    from validator.deployments.reader import read_workload
    from validator.deployments.workload import Overrides
    from validator.image import elf
    from validator.inputs.given.files import read_request_file
    from validator.inputs.invent import invent
    from validator.savedmodel.model import DEFAULT_SIGNATURE, Method, Needs, Signature, TensorSpec
    from validator.savedmodel.reader import read_model
    from validator.serving import configs, flags, metrics, releases, rest, usage
    from validator.storage.archives import unpack

EXAMPLES = Path(__file__).parents[1] / "examples"
SERVE = frozenset({"serve"})
SIGNATURES = read_model(EXAMPLES / "model" / "1", SERVE).signatures


def signatures(method: Method, inputs: dict[str, str], outputs: dict[str, str]) -> dict[str, Signature]:
    specs = [
        {name: TensorSpec("", dtype, None) for name, dtype in side.items()} for side in (inputs, outputs)
    ]
    return {DEFAULT_SIGNATURE: Signature(DEFAULT_SIGNATURE, method, *specs, Needs())}


OTHER_SIGNATURES = (
    signatures(Method.PREDICT, {"x": "float32"}, {"x": "int8", "y": "string", "z": "complex64", "b": "bool"}),
    signatures(Method.CLASSIFY, {"inputs": "string"}, {"classes": "string", "scores": "float32"}),
    signatures(Method.REGRESS, {"inputs": "string"}, {"outputs": "float32"}),
)


def model(data: bytes, folder: Path) -> None:
    (folder / "saved_model.pb").write_bytes(data)
    saved = read_model(folder, SERVE)
    for signature in saved.signatures.values():
        next(invent(saved, signature), None)


def inputs(data: bytes, folder: Path) -> None:
    (folder / "inputs").write_bytes(data)
    read_request_file(folder / "inputs").requests_for(SIGNATURES)


def expected(data: bytes, folder: Path) -> None:
    """Against the example's signature, and ones with several outputs and with examples."""
    (folder / "expected").write_bytes(data)
    file = read_request_file(folder / "expected")
    for recording in file.recordings():
        for signatures in (SIGNATURES, *OTHER_SIGNATURES):
            with contextlib.suppress(ValidatorError):
                file.expectation_for(recording, signatures)


def archive(data: bytes, folder: Path) -> None:
    """A find is also anything that it leaves beside the folder that it was to fill."""
    (folder / "model.zip").write_bytes(data)
    try:
        unpack(folder / "model.zip", folder / "above" / "unpacked", "the archive")
    finally:
        left = {str(path.relative_to(folder)) for path in (*folder.glob("*"), *folder.glob("*/*"))}
        shutil.rmtree(folder / "above", ignore_errors=True)
        assert left <= {"model.zip", "above", "above/unpacked"}, left


def log(data: bytes, _: Path) -> None:
    explain(io.BytesIO(data), "log")


def binary(data: bytes, _: Path) -> None:
    elf.linkage(elf.StreamedFile(iter([data[:100], data[100:]]) for _ in itertools.count()))


def text(data: bytes, _: Path) -> None:
    """`--help`, metrics, config files, entrypoint scripts, command lines and REST replies."""
    words = data.decode(errors="surrogateescape")
    usage.parse_flags(words)
    releases.release_of(usage.parse_versions(words)[0])
    metrics.parse(words).launches("CPU")
    metrics.parse(words).compilations  # noqa: B018
    configs.model_entries(words)
    configs.batching(words)
    list(shell.commands(words, ["a"], {"A": "b c"}))
    line = flags.parse([(word, Source.USER) for word in words.split(" ")[:20]], releases.flags_of(None))
    line.number("rest_api_port")
    for dtypes in ({"y": "int8"}, {"y": "string", "z": "float32"}):
        rest.read_reply(200, data, lambda reply, dtypes=dtypes: rest.read_outputs(reply, dtypes))


def deployment(data: bytes, folder: Path) -> None:
    """Compose files and manifests. Give it examples/compose and examples/kubernetes as a corpus."""
    (folder / "file.yaml").write_bytes(data)
    for on_cluster in (False, True):
        workload = read_workload([folder / "file.yaml"], Overrides(on_cluster=on_cluster))
        edits.describe(Change(("--a",), ("--b",), {"A": "a"}), workload.declared)


def env(data: bytes, folder: Path) -> None:
    """An env file, and the values of --mount."""
    (folder / "env").write_bytes(data)
    with contextlib.suppress(ValueError):
        values.mount(data.decode())
    list(env_files.read_env_file(folder / "env"))


TARGETS: dict[str, Callable[[bytes, Path], None]] = {
    "model": model,
    "inputs": inputs,
    "expected": expected,
    "archive": archive,
    "log": log,
    "binary": binary,
    "text": text,
    "deployment": deployment,
    "env": env,
}


def main() -> None:
    target = TARGETS[sys.argv.pop(1)]
    with tempfile.TemporaryDirectory() as folder:

        def one(data: bytes) -> None:
            with contextlib.suppress(ValidatorError):
                target(data, Path(folder))

        atheris.Setup(sys.argv, one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
