"""What a deployment's files declare to be secret, and the values that it has in this run."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from validator.core.declared import File
from validator.core.deployment import Deployment
from validator.core.secrets import Pair, hidden_variables

_LARGEST = 1 << 20  # neither Kubernetes nor Docker stores a larger secret


@dataclass
class SecretSources:
    """Options may supply a secret that the files only name, so the names count as well as the values."""

    values: list[Pair] = field(default_factory=list, repr=False)
    variables: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)  # of mounts
    has_unknown_variables: bool = False  # any variable of the options may be one of them

    def values_in(self, deployment: Deployment, options: Deployment) -> Iterator[Pair]:
        yield from self.values
        yield from ((name, deployment.env[name]) for name in self.variables if name in deployment.env)
        if self.has_unknown_variables:
            yield from hidden_variables(options.env, ()).items()
        for volume in deployment.declared.volumes if deployment.declared else ():
            if volume.target in self.targets and isinstance(volume.content, File):
                yield volume.target, volume.content.content.decode(errors="replace")
        for mount in deployment.mounts:
            if any(PurePosixPath(mount.target).is_relative_to(target) for target in self.targets):
                for path in (mount.source, *mount.source.rglob("*")):
                    with suppress(OSError):  # the engine may be able to read what we cannot
                        if path.is_file() and path.stat().st_size <= _LARGEST:
                            yield path.name, path.read_text(errors="replace")
