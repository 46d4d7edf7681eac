"""Reaching the engine and getting the image, once for all the validations on that image."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import UsageError
from validator.core.progress import Progress
from validator.core.step_errors import StepError, step_error
from validator.features.facts import RuntimeFacts
from validator.launch.workspace import Workspace, open_workspace
from validator.runtimes.select import select_runtime


@dataclass(frozen=True)
class Engine:
    """If it failed, there is no workspace, and `errors` says why."""

    runtime: RuntimeFacts
    workspace: Workspace | None
    errors: tuple[StepError, ...] = ()


@contextmanager
def open_engine(deployment: Deployment, deadline: Deadline, progress: Progress) -> Iterator[Engine]:
    """Raises UsageError."""
    facts = RuntimeFacts()
    with ExitStack() as stack:
        try:
            runtime = select_runtime(deployment)
            facts = RuntimeFacts(runtime.name, runtime.shares_files)
            workspace = stack.enter_context(open_workspace(runtime, deployment, deadline, progress))
            engine = Engine(replace(facts, image=runtime.image), workspace)
        except UsageError:
            raise
        except Exception as error:
            engine = Engine(facts, None, (step_error(error, "image.available"),))
        yield engine


def tools_of(workspace: Workspace) -> tuple[object, ...]:
    return workspace, workspace.deadline, workspace.progress
