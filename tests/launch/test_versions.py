"""Waiting for each version. The test server opens its ports only after the last, so states are scripted."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.replay import facts_of
from tests.support.running import found
from validator.core.deadline import Deadline
from validator.core.findings import Subject
from validator.features.facts import Models
from validator.launch.record import Ports
from validator.launch.server import Server
from validator.run.judge import judge
from validator.runtimes.interface import Exit
from validator.serving import rest
from validator.serving.reply import NO_CONNECTION, Reply


def page(**states):
    """As REST gives it. A version that has ended did so with an error."""
    versions = [
        {
            "version": name.removeprefix("v"),
            "state": state,
            "status": {"error_code": "NOT_FOUND" if state == "END" else "OK", "error_message": "gone"},
        }
        for name, state in states.items()
    ]
    return rest.read_reply(200, json.dumps({"model_version_status": versions}).encode(), rest.read_status)


def server_with(pages, exit=None):
    instance = SimpleNamespace(exit=lambda: exit, new_lines=list)
    server = Server(instance, Ports(None, 8501), Deadline(60))
    server.rest = SimpleNamespace(status=lambda *_: pages.pop(0))
    return server


def test_it_waits_until_each_version_has_loaded_or_failed():
    pages = [page(v1="START", v2="AVAILABLE"), Reply(NO_CONNECTION), page(v1="LOADING", v2="AVAILABLE")]
    pages += [page(v1="END", v2="AVAILABLE"), page(v1="AVAILABLE")]
    server = server_with(pages)
    assert server.wait_for_versions(["a", "b"])
    assert (pages, server.load_errors) == ([], {Subject("a", 1): "gone"})


def test_a_long_list_of_versions_is_read_whole():
    versions = page(**{f"v{number}": "END" if number % 2 else "AVAILABLE" for number in range(2000)}).versions
    assert [status.error for status in versions.values()] == [None, "gone"] * 1000


def test_a_server_that_dies_of_a_later_version_is_not_ready():
    assert not server_with([page(v1="LOADING")], Exit(137)).wait_for_versions(["a"])


@pytest.mark.parametrize(
    ("error", "check"),
    [("Op type not registered 'Novel' in binary running on x.", "image.ops"), ("?", "server.ready")],
)
def test_a_version_that_failed_beside_others_is_one_failure(recordings, error, check):
    facts = facts_of(recordings, "protocol")
    (served,) = facts.models
    broken = replace(served, version=2)
    run = replace(facts.launch, load_errors={broken.subject: error})
    findings = judge(facts.including(Models((served, broken)), run))
    assert found(findings, "fail") == [check]
    answers = {each.subject: (each.status, each.blocked_by) for each in findings if each.id == "probe.answer"}
    assert answers == {"model/1/serving_default": ("pass", None), "model/2/serving_default": ("skip", check)}
