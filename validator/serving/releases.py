"""What is known of official TF Serving releases, from their build files and `main.cc`.

This is the fallback when the image itself cannot tell us. A release newer than any named here is
taken to have all that the newest has.
"""

import re

from validator.serving.flag_table import Kind, rows_of

Release = tuple[int, int]

CPU_COMPILER_SINCE: Release = (2, 5)
CUDA_COMPILER_SINCE: Release = (2, 18)  # and only in the -gpu image
CUDA_TOOLS_SINCE: Release = (2, 15)

# The highest XlaCallModule version that each release reads. Later ones are left to the live probe.
_MODULE_VERSIONS: dict[Release, int] = {(2, 14): 8, (2, 21): 10} | {(2, n): 9 for n in range(15, 20)}


def release_of(version: str | None) -> Release | None:
    """`2.18.0-rc0+dev.sha.1a2b` is release 2.18: most final releases kept their `-rc`. Master says 0.0.0."""
    match = re.match(r"(\d{1,4})\.(\d{1,4})", version or "")
    release = (int(match[1]), int(match[2])) if match else None
    return None if release == (0, 0) else release


def name_of(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


def flags_of(release: Release | None) -> dict[str, str]:
    """Flag name -> type; for an unknown release, every flag that any release has."""
    flags = rows_of(Kind.FLAG)
    return {
        row.name: row.type
        for row in flags
        if release is None or (release_of(row.since) or release) <= release
    }


def first_with_flag(name: str) -> Release | None:
    return next((release_of(row.since) for row in rows_of(Kind.FLAG) if row.name == name), None)


def newest_module_version(release: Release | None) -> int | None:
    return _MODULE_VERSIONS.get(release) if release else None
