"""What the image offers, and which platform it is meant for."""

import posixpath
from dataclasses import replace
from functools import partial

from validator.core.deployment import Deployment
from validator.core.findings import Platform
from validator.facts.facts import PlatformChoice
from validator.image import cuda
from validator.image.command import Passing, ServerCommand, predict_command
from validator.image.facts import ImageFacts, ask_server, scan_server
from validator.image.scan import Scan
from validator.launch.discovery import discover_command
from validator.launch.workspace import Workspace


def inspect_image(workspace: Workspace, deployment: Deployment, *, will_scan: bool = False) -> ImageFacts:
    """The quick facts: how the server is started, and what it says of itself.

    With `will_scan`, the work of `scan_image` is done while the server is being asked.
    """
    workspace.progress("Reading the image")
    info, view = workspace.info, workspace.view
    command = _server_command(workspace, deployment)
    meanwhile = partial(_scan, workspace, command) if will_scan else None
    server = ask_server(workspace.runtime, info, command, view, workspace.deadline, meanwhile)
    # The host's CUDA libraries say nothing of where a program on it is meant to run.
    runtime = None if workspace.runtime.shares_files else cuda.find_runtime(command.env, view)
    image = ImageFacts(info, command, server, cuda.CudaFiles(runtime))
    if choose_platform(deployment, image).platform is Platform.CUDA:
        return replace(image, cuda=cuda.find_tools(runtime, command.env, view))
    return image


def _server_command(workspace: Workspace, deployment: Deployment) -> ServerCommand:
    info, view = workspace.info, workspace.view
    command = predict_command(info, deployment.flags, {**info.env, **deployment.env}, view)
    if workspace.runtime.shares_files:  # the program was given as the server, and we make its command line
        return replace(command, passing=Passing.UNTOUCHED)
    if command.certain:
        return command
    key = f"command {deployment.model} {deployment.flags} {deployment.env}"
    seen: ServerCommand = view.remember_this_run(
        key, lambda: discover_command(workspace, deployment, command)
    )
    return seen


def scan_image(workspace: Workspace, image: ImageFacts) -> ImageFacts:
    """With the facts that take reading the whole server, the first time that an image is seen."""
    return replace(image, scan=_scan(workspace, image.command))


def _scan(workspace: Workspace, command: ServerCommand) -> Scan:
    workspace.progress("Looking for XLA's compilers in the server")
    return scan_server(workspace.info, command, workspace.view)


def choose_platform(deployment: Deployment, image: ImageFacts) -> PlatformChoice:
    gpus = bool(deployment.resources.gpus or image.info.resources.gpus)
    if deployment.platform != "auto":
        return PlatformChoice(
            Platform(deployment.platform), f"--platform {deployment.platform} was given", gpus
        )
    if gpus:
        return PlatformChoice(Platform.CUDA, "a GPU was asked for", gpus)
    if deployment.declared and deployment.declared.wants_gpu:
        return PlatformChoice(Platform.CUDA, f"{deployment.declared.name} asks for a GPU")
    if deployment.gpu_model:
        return PlatformChoice(Platform.CUDA, "--gpu-model was given")
    if image.cuda.runtime:
        library = posixpath.basename(image.cuda.runtime)
        return PlatformChoice(Platform.CUDA, f"the image ships the CUDA runtime, {library}")
    return PlatformChoice(Platform.CPU, "no GPU was asked for, and no CUDA runtime comes with the server")
