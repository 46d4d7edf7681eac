"""Copying a model out of S3 or Google Cloud Storage, through fsspec, which is an optional extra."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from validator.core.errors import UnavailableError, UsageError, ValidatorError
from validator.core.text import shorten
from validator.runtimes.files import CHUNK, Extraction
from validator.savedmodel.formats import GRAPH_FILES
from validator.savedmodel.layout import version_number

_BLOCK_BYTES = 32 << 20
_HADOOP_FOLDER = "_$folder$"

Parts = tuple[str, ...]


@dataclass(frozen=True)
class _Service:
    package: str
    settings: str  # what chooses the credentials and the server


_SERVICES = {
    "s3": _Service(
        "s3fs", "AWS_PROFILE or AWS_ACCESS_KEY_ID, and AWS_ENDPOINT_URL if the server is not AWS's"
    ),
    "gs": _Service("gcsfs", "GOOGLE_APPLICATION_CREDENTIALS, or gcloud auth application-default login"),
}


def download(url: str, destination: Path, *, every_version: bool) -> bool:
    """Copy an object, or all that lies under a prefix, to `destination`. True if versions were left out.

    Raises UsageError if there is nothing at `url`, and UnavailableError if it cannot be had.
    """
    scheme, _, root = url.partition("://")
    if scheme not in _SERVICES:
        raise UsageError(
            f"Cannot read {url}: only s3:// and gs:// are supported.", "Copy the model to this machine first."
        )
    service = _SERVICES[scheme]
    extraction = Extraction(destination.parent, url)
    with _errors(url, service):
        files = import_module("fsspec").filesystem(scheme, skip_instance_cache=True)
        objects = _listing(files, root)
        wanted = objects if every_version else _newest(objects)
        for parts, found in wanted.items():
            if found["name"].endswith("/") or found["type"] == "directory":
                extraction.folder((destination.name, *parts))
            else:
                extraction.file(
                    (destination.name, *parts), found["size"], _chunks(files, found, url, service)
                )
    return len(wanted) < len(objects)


def _listing(files: Any, root: str) -> dict[Parts, Mapping[str, Any]]:
    """Each object by its path below `root`, which is empty for `root` itself."""
    objects = {}
    for key, found in files.find(root, detail=True).items():
        if not key.endswith(_HADOOP_FOLDER):
            objects[tuple(filter(None, key.removeprefix(root).split("/")))] = found
    if not objects:
        files.ls(posixpath.dirname(root) or root)  # `find` hides a refusal, and this raises it
        raise FileNotFoundError(root)
    # Some tools mark a folder with an empty object of its name.
    folders = {parts[:depth] for parts in objects for depth in range(len(parts))}
    return {parts: found for parts, found in objects.items() if parts not in folders}


def _newest(objects: Mapping[Parts, Any]) -> dict[Parts, Any]:
    """Without the older versions of each model, which a server loads only if its config file says so."""
    bases = {parts[:-2] for parts in objects if len(parts) > 1 and parts[-1] in GRAPH_FILES}

    def version_of(parts: Parts) -> tuple[Parts, int | None]:
        base = next((parts[:depth] for depth in range(len(parts)) if parts[:depth] in bases), None)
        return ((), None) if base is None else (base, version_number(parts[len(base)]))

    versions = {parts: version_of(parts) for parts in objects}
    newest: dict[Parts, int] = {}
    for base, number in versions.values():
        newest[base] = max(newest.get(base, 0), number or 0)
    return {
        parts: objects[parts] for parts, (base, number) in versions.items() if number in (None, newest[base])
    }


def _chunks(files: Any, found: Mapping[str, Any], url: str, service: _Service) -> Iterator[bytes]:
    with _errors(url, service), files.open(found["name"], block_size=_BLOCK_BYTES) as content:
        while chunk := content.read(CHUNK):
            yield chunk


@contextmanager
def _errors(url: str, service: _Service) -> Iterator[None]:
    try:
        yield
    except ValidatorError:
        raise
    except ImportError as error:
        raise UnavailableError(
            f"Cannot read {url}",
            f"Run: pip install {service.package}",
            cause=f"that needs the package {service.package}, which is not installed.",
        ) from error
    except FileNotFoundError as error:
        raise UsageError(f"There is nothing at {url}.", "Check the bucket and the path.") from error
    except Exception as error:  # each service's client has errors of its own
        fix = f"Check the network and the credentials: {service.settings}."
        reason = shorten(str(error), 300).rstrip(".") or type(error).__name__
        raise UnavailableError(f"Cannot read {url}", fix, cause=f"{reason}.") from error
