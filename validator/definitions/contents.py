"""A spec, checked and worked out: what to copy where, what to install, and the server's command line."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from validator.core.deployment import Mount
from validator.core.errors import UsageError
from validator.definitions.quoting import is_plain_path, one_line, shell
from validator.definitions.spec import Spec
from validator.savedmodel.layout import find_layout
from validator.serving.flags import FILE_FLAGS

_CONFIG_FOLDER = "/etc/tensorflow-serving"
_PORTS = {"port": "8500", "rest_api_port": "8501"}
_NAMES = {"model_name": '"${MODEL_NAME}"', "model_base_path": '"${MODEL_BASE_PATH}/${MODEL_NAME}"'}
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?([=/][\w.+:~*-]+)?", re.ASCII)
_PLAIN = "Use letters, digits, single spaces and . _ - + @ = , only."

# NVIDIA's images set CUDA_VERSION to something like 11.8.0, and name the package cuda-nvcc-11-8.
_OWN_NVCC = (
    '"cuda-nvcc-$(echo "${CUDA_VERSION:?is not set in the base image, so name a CUDA version}"'
    ' | cut -d. -f1,2 | tr . -)"'
)


@dataclass(frozen=True)
class Contents:
    env: Mapping[str, str]
    copies: tuple[Mount, ...]
    command: tuple[str, ...]  # shell words, quoted
    packages: tuple[str, ...]  # shell words, quoted
    ports: tuple[str, ...]


def contents_of(spec: Spec) -> Contents:
    env = _environment(spec)
    files = [_checked(file) for file in spec.files]
    flags, configs = _with_configs(spec.flags, files)
    given = dict(flag[2:].partition("=")[::2] for flag in flags if flag.startswith("--") and "=" in flag)
    ours = [f"--{name}={value}" for name, value in (_PORTS | _NAMES).items() if name not in given]
    ports = (given.get(name, default) for name, default in _PORTS.items())
    return Contents(
        env=env,
        copies=(*_model(spec.model, env, given), *files, *configs),
        command=("exec tensorflow_model_server", *ours, *map(shell, flags), '"$@"'),
        packages=(*map(_package, spec.apt), *_cuda_tools(spec.cuda_tools)),
        ports=tuple(port for port in ports if re.fullmatch(r"[1-9][0-9]{0,4}", port) and int(port) < 1 << 16),
    )


def _environment(spec: Spec) -> dict[str, str]:
    env = {"MODEL_BASE_PATH": "/models", "MODEL_NAME": spec.model_name, **spec.env}
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UsageError(f"{name!r} cannot be the name of a variable.", "Use letters, digits and _ only.")
        one_line(value, f"The value of {name}")
    name = env["MODEL_NAME"]
    if spec.model_name not in (name, Spec.model_name):
        raise UsageError(
            f"The model is named both {spec.model_name!r} and, by MODEL_NAME, {name!r}.",
            "Remove --model-name, or MODEL_NAME from --env.",
        )
    if not is_plain_path(name) or "/" in name or not name.strip("."):
        raise UsageError(f"{name!r} cannot be a model's name, because the name is used for a folder.", _PLAIN)
    return env


def _model(model: Path | None, env: Mapping[str, str], given: Mapping[str, str]) -> Iterator[Mount]:
    if model is not None:
        base = given.get("model_base_path") or f"{env['MODEL_BASE_PATH']}/{env['MODEL_NAME']}"
        for number, folder in sorted(find_layout(model).versions.items()):
            yield _checked(Mount(folder, f"{base}/{number}"))


def _checked(copy: Mount) -> Mount:
    source, target = copy.source, copy.target
    if not (os.path.isfile(source) or os.path.isdir(source)):  # noqa: PTH112, PTH113 (these never raise)
        raise UsageError(f"Cannot copy {str(source)!r} into the image: there is no such file or folder.")
    if target.endswith("/") and source.is_file():
        target += source.name
    if not target.startswith("/") or not is_plain_path(target) or not posixpath.normpath(target).strip("/"):
        raise UsageError(
            f"Cannot copy to {target!r} in the image.", f"Give an absolute path other than /. {_PLAIN}"
        )
    return Mount(source, posixpath.normpath(target))


def _with_configs(flags: Sequence[str], files: Sequence[Mount]) -> tuple[list[str], list[Mount]]:
    """The flags, pointed at copies of the local files that they name, and those copies."""
    pointed, configs = [], {}
    for flag in flags:
        name, _, path = one_line(flag, f"The server flag {flag.partition('=')[0]!r}").partition("=")
        if name.startswith("--") and name[2:] in FILE_FLAGS and _is_local(name, path, files):
            target = f"{_CONFIG_FOLDER}/{name[2:].removesuffix('_file')}.pbtxt"
            configs[target] = Mount(Path(path), target)  # of a repeated flag the last counts
            flag = f"{name}={target}"
        pointed.append(flag)
    return pointed, list(configs.values())


def _is_local(flag: str, path: str, files: Sequence[Mount]) -> bool:
    if not path or "://" in path or any(f"{path}/".startswith(f"{file.target}/") for file in files):
        return False
    if os.path.isfile(path):  # noqa: PTH113
        return True
    if path.startswith("/"):  # the base image or a mount may well provide it
        return False
    raise UsageError(
        f"{flag} names {path!r}, and there is no such file.",
        "Give a file on this machine, or the absolute path of a file in the image.",
    )


def _package(name: str) -> str:
    if not _PACKAGE.fullmatch(name):
        raise UsageError(f"{name!r} is not an apt package.", "Give one NAME or NAME=VERSION at a time.")
    return shell(name)


def _cuda_tools(version: bool | str) -> tuple[str, ...]:
    """cuda-nvcc holds ptxas, and holds or depends on libdevice."""
    if isinstance(version, bool):
        return (_OWN_NVCC,) if version else ()
    if not (match := re.fullmatch(r"([0-9]+)[.-]([0-9]+)(\.[0-9]+)?", version)):
        raise UsageError(f"{version!r} is not a CUDA version.", "Give one like 11.8.")
    return (f"cuda-nvcc-{match[1]}-{match[2]}",)
