"""The base image, in each format's terms."""

import re
from dataclasses import dataclass

from validator.core.errors import UsageError
from validator.runtimes.apptainer.reference import is_sandbox, with_tag

_REFERENCE = re.compile(r"\w[\w.:/@-]*", re.ASCII)
_SCHEME = re.compile(
    r"(docker|oras|library)://(.*)|(docker-daemon|docker-archive|oci-archive|oci):(.*)", re.S
)
_UNSAFE_IN_HEADER = re.compile(r"[#\\\x00-\x1f]|\{\{|^\s|\s$|^$")


@dataclass(frozen=True)
class Base:
    """`bootstrap` and `name` are what a Singularity definition's header says."""

    bootstrap: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Base":
        if match := _SCHEME.fullmatch(text):
            base = cls(match[1] or match[3], (match[2] or match[4] or "").removeprefix("//"))
        elif text.endswith((".sif", ".simg")) or text.startswith(("/", ".")) or is_sandbox(text):
            base = cls("localimage", text)
        else:
            base = cls("docker", text)
        if base.is_reference:
            valid = bool(_REFERENCE.fullmatch(base.name))
        else:
            valid = not _UNSAFE_IN_HEADER.search(base.name)
        if not valid:
            raise UsageError(
                f"{text!r} cannot be a base image.",
                "Give a reference like tensorflow/serving:2.19.1, or a path without #, \\ or {{.",
            )
        return base.in_daemon() if base.bootstrap == "docker-daemon" else base

    @property
    def is_reference(self) -> bool:
        return self.bootstrap in ("docker", "docker-daemon")

    def in_daemon(self) -> "Base":
        """The same image as the local Docker daemon holds it."""
        return Base("docker-daemon", with_tag(self.name))
