"""Compile the stand-ins for the CUDA libraries when the package is built."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "validator/launch/simulated_gpu"


class StandIns(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = runpy.run_path(str(Path(self.root, PACKAGE, "build.py")))["build"]
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            failure = build()
        else:
            folder = Path(self.scratch.name, "lib")
            failure = build(folder)
            build_data["force_include"][str(folder)] = f"{PACKAGE}/lib"
        if failure:  # Everything else works without them.
            self.app.display_warning(f"This installation will not be able to simulate a GPU: {failure}")
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
