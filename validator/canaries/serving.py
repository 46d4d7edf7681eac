"""Getting a canary served: beside the user's models if their server can take it, or else alone."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from validator.core.deployment import Deployment
from validator.image.facts import ImageFacts
from validator.launch.config import read_config
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.serving.configs import ModelEntry

_LOAD_TIMEOUT = 30


def load_beside(workspace: Workspace, started: Started, name: str) -> bool:
    """Load a canary into a running server, which finds it at its next poll of the file system."""
    server, line, grpc = started.server, started.command_line, started.server.grpc
    polls_soon = line.number("file_system_poll_wait_seconds") in (1, 2)
    rereads_config = line.number("model_config_file_poll_wait_seconds") > 0  # and would unload them
    if grpc is None or not started.ready or not polls_soon or rereads_config or server.exit():
        return False
    entries = [*started.plan.entries, ModelEntry(name, workspace.support_path(name))]
    return server.call(lambda timeout: grpc.load(entries, timeout), _LOAD_TIMEOUT).ok


def start_alone(
    workspace: Workspace, image: ImageFacts, deployment: Deployment, name: str, flags: Sequence[str] = ()
) -> AbstractContextManager[Started]:
    """A launch with the deployment's flags and environment, and then `flags`, that serves one canary."""
    folder, command = workspace.support / name, image.command
    if command.takes_our_flags:
        no_config = ["--model_config_file="] if image.command_line.text("model_config_file") else []
        base = workspace.files.path_of(folder, f"/{name}")
        command = replace(command, flags=(*command.flags, *no_config, f"--model_base_path={base}", *flags))
    image = replace(image, command=command)
    deployment = replace(deployment, model=folder, cluster=replace(deployment.cluster, model_claim=None))
    return start_server(workspace, image, deployment, read_config(workspace, image, folder))
