"""The loop that runs the steps. It alone deals with their errors, `--fail-fast` and retries."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from validator.core.step_errors import step_error
from validator.features.facts import Facts
from validator.features.step import Failures, Halt, Step, When
from validator.run.judge import judge
from validator.run.steps import STEPS

ON_FILES = (When.ON_FILES,)
ON_SERVER = (When.BEFORE_LAUNCH, When.ON_LIVE_SERVER, When.AFTERWARDS)


def run_steps(
    phases: Sequence[When], facts: Facts, tools: Sequence[object], *, is_retry: bool = False
) -> Facts:
    """The facts with what the steps found. An error ends the loop, and becomes a fact too."""
    loop = _Loop(facts, tools, is_retry)
    try:
        with ExitStack() as until_the_end:
            for when in phases:
                with ExitStack() as with_the_server:
                    loop.run(when, with_the_server if when is When.ON_LIVE_SERVER else until_the_end)
    except Halt as halt:
        return loop.facts.including(halt.found, errors=halt.errors)
    except Exception as error:
        return loop.facts.including(errors=[step_error(error, loop.check_for_errors)])
    return loop.facts


class _Loop:
    def __init__(self, facts: Facts, tools: Sequence[object], is_retry: bool) -> None:
        self._tools = list(tools)
        self._is_retry = is_retry
        self.check_for_errors = "server.finished"
        self._advance_to(facts)

    def run(self, when: When, stack: ExitStack) -> None:
        for step in (step for step in STEPS if step.when is when):
            arguments = self.facts.arguments_for(step.gather, [*self._tools, self._failures])
            if arguments is None or self._leaves_out(step):
                continue
            self.check_for_errors = step.check
            value = step.gather(*arguments)
            if isinstance(value, AbstractContextManager):
                self._tools.append(stack.enter_context(value))
                stack.callback(self._tools.pop)
            elif value is not None:
                self._advance_to(self.facts.including(value))

    def _advance_to(self, facts: Facts) -> None:
        self.facts = facts
        self._failures = Failures(partial(judge, facts), facts.options)

    def _leaves_out(self, step: Step) -> bool:
        if self._is_retry and not step.in_retry:
            return True
        return self.facts.options.fail_fast and not step.after_failure and self._has_failed()

    def _has_failed(self) -> bool:
        """While the server's command line is a guess, only a failure in the model's files is certain."""
        facts = self.facts
        is_guess = facts.image and not (facts.launch or facts.runtime.on_host or facts.image.command.is_known)
        return any(not is_guess or check.startswith("model.") for check in self._failures.counted)
