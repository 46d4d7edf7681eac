"""Reading the image: how it starts the server, and what that server holds."""

from dataclasses import replace
from functools import partial

from validator.core.deployment import Deployment
from validator.core.findings import Platform
from validator.features.facts import Facts
from validator.features.step import Step, When
from validator.image import cuda
from validator.image.command import Passing, ServerCommand, predict_command
from validator.image.facts import ImageFacts, ask_server, scan_server
from validator.image.scan import Scan
from validator.launch.discovery import discover_command
from validator.launch.workspace import Workspace


@Step(When.BEFORE_LAUNCH, after_failure=True, in_retry=False)
def complete_deployment(deployment: Deployment, workspace: Workspace) -> Deployment:
    """With what only the engine knows: the image's CMD, and the values of a cluster's Secrets."""
    declared = deployment.declared and replace(deployment.declared, image_cmd=workspace.info.cmd)
    return replace(deployment, declared=declared, secrets=(*deployment.secrets, *workspace.info.secrets))


@Step(When.BEFORE_LAUNCH, after_failure=True)
def read(facts: Facts, workspace: Workspace) -> ImageFacts:
    return inspect_image(workspace, facts.deployment, will_scan=not facts.options.fail_fast)


@Step(When.BEFORE_LAUNCH, after_failure=True)
def scan_for_cuda(facts: Facts, image: ImageFacts, workspace: Workspace) -> ImageFacts | None:
    """A CUDA target cannot be judged without the scan, so --fail-fast does not leave it out."""
    if facts.platform is not Platform.CUDA:
        return None
    tools = cuda.find_tools(image.cuda.runtime, image.command.env, workspace.view)
    return replace(image, cuda=tools, scan=_scan(workspace, image.command))


@Step(When.BEFORE_LAUNCH)
def scan(facts: Facts, image: ImageFacts, workspace: Workspace) -> ImageFacts | None:
    """This reads the whole server, the first time that an image is seen."""
    return None if facts.platform is Platform.CUDA else replace(image, scan=_scan(workspace, image.command))


def inspect_image(workspace: Workspace, deployment: Deployment, *, will_scan: bool = False) -> ImageFacts:
    """The facts that need no scan: how the server is started, and its version and flags.

    With `will_scan`, the work of the step `scan` is done while the server is being asked.
    """
    workspace.progress("Reading the image")
    info, view = workspace.info, workspace.view
    command = _server_command(workspace, deployment)
    meanwhile = partial(_scan, workspace, command) if will_scan else None
    server = ask_server(workspace.runtime, info, command, view, workspace.deadline, meanwhile)
    # The host's CUDA libraries say nothing of where a program on it is meant to run.
    runtime = None if workspace.runtime.shares_files else cuda.find_runtime(command.env, view)
    return ImageFacts(info, command, server, cuda.CudaFiles(runtime))


def _server_command(workspace: Workspace, deployment: Deployment) -> ServerCommand:
    info, view = workspace.info, workspace.view
    command = predict_command(info, deployment.flags, {**info.env, **deployment.env}, view)
    if workspace.runtime.shares_files:  # the program was given as the server, and we make its command line
        return replace(command, passing=Passing.UNTOUCHED)
    if command.certain:
        return command
    key = f"command {deployment.model} {deployment.flags} {deployment.env} {deployment.restrictions}"
    seen: ServerCommand = view.remember_this_run(
        key, lambda: discover_command(workspace, deployment, command)
    )
    return seen


def _scan(workspace: Workspace, command: ServerCommand) -> Scan:
    workspace.progress("Looking for XLA's compilers in the server")
    return scan_server(workspace.info, command, workspace.view)
