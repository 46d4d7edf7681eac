"""Starting the server with the user's models, and noting how it really was started."""

from contextlib import AbstractContextManager

from validator.core.deployment import Deployment
from validator.features.step import Step, When
from validator.image.facts import ImageFacts
from validator.launch.config import ServerConfig
from validator.launch.start import Started, start_server
from validator.launch.workspace import Workspace
from validator.serving.flags import CommandLine


@Step(When.ON_LIVE_SERVER)
def start(
    deployment: Deployment, image: ImageFacts, config: ServerConfig, workspace: Workspace
) -> AbstractContextManager[Started]:
    workspace.progress("Waiting for the server to load the model")
    return start_server(workspace, image, deployment, config)


@Step(When.ON_LIVE_SERVER, after_failure=True)
def observed_image(started: Started) -> ImageFacts:
    return started.image


@Step(When.ON_LIVE_SERVER, after_failure=True)
def observed_config(started: Started) -> ServerConfig:
    return started.config


@Step(When.ON_LIVE_SERVER, after_failure=True)
def observed_command_line(started: Started) -> CommandLine:
    return started.command_line
