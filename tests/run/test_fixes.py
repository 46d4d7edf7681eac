"""Trying fixes, where one may uncover the need for another."""

from dataclasses import replace

import pytest

from validator.core.deployment import Change, Deployment
from validator.core.findings import Finding, Status
from validator.run.fixes import FixResult, try_fixes

IN_A_SCRIPT = Deployment(entrypoint=("sh", "-c", "exec tensorflow_model_server --port=8500"))


def needing(flag):
    return Finding("flags.effect", flag, Status.FAIL, "", fix=f"Add {flag}.", change=Change((flag,)))


def tried(deployment, findings, remaining):
    launches = []

    def retry(changed):
        launches.append(changed)
        return FixResult(remaining, complete=True)

    _, result = try_fixes(deployment, findings, retry, rounds=2)
    return launches, result.further_fixes


@pytest.mark.parametrize("deployment", [Deployment(), IN_A_SCRIPT])
def test_a_fix_that_did_not_help_is_not_tried_or_advised_again(deployment):
    first, second = needing("--a=1"), needing("--b=1")
    launches, further = tried(deployment, [first, second], [replace(first, summary="again")])
    assert (len(launches), further) == (1, ())


def test_a_fix_that_the_first_one_uncovers_is_tried_and_advised():
    launches, further = tried(Deployment(), [needing("--a=1")], [needing("--a=1"), needing("--b=1")])
    assert [each.flags for each in launches] == [("--a=1",), ("--a=1", "--b=1")]
    assert further == ("Add --b=1.",)
