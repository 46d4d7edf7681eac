"""The user's deployment, changed only so far that its server finds a simulated GPU."""

from collections.abc import Collection
from dataclasses import replace

from validator.core.deployment import Deployment
from validator.core.gpus import GpuModel
from validator.image.facts import ImageFacts
from validator.image.scan import find_library
from validator.launch.simulated_gpu import stand_ins
from validator.launch.workspace import Workspace

_FOLDER = "simulated-gpu"
_COMPILERS_MEMORY = 1 << 30  # what XLA's GPU compiler and ptxas may take


def offered_libraries(workspace: Workspace, image: ImageFacts) -> frozenset[str]:
    """The CUDA libraries that are on the dynamic linker's search path, in the image or its mounts."""
    return frozenset(name for name in stand_ins.SONAMES if _find(name, workspace, image))


def _find(soname: str, workspace: Workspace, image: ImageFacts) -> str | None:
    return find_library(soname, image.command.env.get("LD_LIBRARY_PATH", "").split(":"), workspace.view)


def on_simulated_gpu(
    workspace: Workspace,
    image: ImageFacts,
    deployment: Deployment,
    gpu: GpuModel,
    sonames: Collection[str],
    *,
    preload: bool = False,
    grow: bool = True,
) -> Deployment:
    """Puts the stand-ins in the workspace's support folder, which every runtime lets the server see.

    `preload` is for a server whose RPATH or entrypoint puts the real libraries ahead of LD_LIBRARY_PATH.
    """
    stand_ins.lay_out(workspace.support / _FOLDER, sonames)
    folder = workspace.support_path(_FOLDER)
    own = {**image.info.env, **deployment.env}
    cudnns = [_find(name, workspace, image) for name in sonames if name.startswith("libcudnn")]
    # Of two, we cannot tell which one the server wants.
    cudnn_file = cudnns[0] if len(cudnns) == 1 else None
    env = {
        **deployment.env,
        **stand_ins.environment(folder, gpu, own, grow=grow, cudnn_file=cudnn_file or ""),
    }
    env.setdefault("CUDA_VISIBLE_DEVICES", "0")  # or a scheduler's value for this machine might hide it
    if preload:
        paths = [f"{folder}/{name}" for name in (*stand_ins.DRIVER_SONAMES, *sorted(sonames))]
        env["LD_PRELOAD"] = " ".join([*paths, own.get("LD_PRELOAD", "")]).strip()
    resources = deployment.resources
    if limit := resources.memory or image.info.resources.memory:
        resources = replace(resources, memory=limit + stand_ins.bookkeeping_memory(gpu) + _COMPILERS_MEMORY)
    return replace(deployment, env=env, resources=resources)
