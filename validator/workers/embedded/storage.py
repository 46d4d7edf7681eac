"""Which version folders a model's configuration asks for, given what is on disk."""

import re
from pathlib import Path
from typing import Any

from .log import log
from .status import Code, ServingError, file_error


def wanted_versions(model: Any) -> dict[int, Path]:
    found = _versions(model)
    policy = model.model_version_policy
    if policy.HasField("specific"):
        for version in set(policy.specific.versions) - set(found):
            log.warning(
                "Specified version %d of servable %s was not found in the file system", version, model.name
            )
        wanted = [version for version in found if version in policy.specific.versions]
    elif policy.HasField("all"):
        wanted = list(found)
    else:
        wanted = sorted(found)[-(policy.latest.num_versions or 1) :]
    if not found:
        log.warning(
            "No versions of servable %s found under base path %s. "
            "Did you forget to name your leaf directory as a number (eg. '/1/')?",
            *(model.name, model.base_path),
        )
    return {version: found[version] for version in sorted(wanted, reverse=True)}


def _versions(model: Any) -> dict[int, Path]:
    base = model.base_path
    if "://" in base.removeprefix("file://"):
        raise ServingError(Code.UNIMPLEMENTED, f"Remote paths are not implemented by this server: {base}")
    try:
        children = sorted(Path(base.removeprefix("file://")).iterdir())
    except FileNotFoundError as error:
        raise ServingError(
            Code.INVALID_ARGUMENT,
            f"Could not find base path {base} for servable {model.name} "
            f"with error NOT_FOUND: {base} not found",
        ) from error
    except OSError as error:
        raise file_error(base, error) from error
    numbered = (child for child in children if re.fullmatch("[0-9]+", child.name))
    return {int(child.name): child for child in numbered if int(child.name) < 2**63}
