"""Taking out of a fix the advice that the deployment already follows."""

import re
from dataclasses import replace

from validator.core.findings import Finding
from validator.features.facts import Facts
from validator.serving.releases import release_of

# A clause that advises a release, and the words that join it to the rest.
_NEWER_IMAGE = re.compile(
    r"[Uu]se (?P<image>the image tensorflow/serving:|an? (-gpu |official )?image (of release )?|release )"
    r"((?P<release>\d+\.\d+)\S* or later|(at least )?as new as the TensorFlow that exported the model"
    r"( \(\S+\))?)(?P<joint>,? or |, and |,? with |, |\. Or,? |\.$)"
)
_ABOUT_BATCHING = re.compile(
    r"(With --enable_batching|Batching is a likely|If batching is on|If the shape is right)"
    r".*?\.( Otherwise |$| )"
)


def without_followed_advice(finding: Finding, facts: Facts) -> Finding:
    """A diagnosis rule knows only the error, so it may advise a release that the server already has."""
    if finding.fix is None or facts.image is None:
        return finding
    cause, fix = finding.cause, _NEWER_IMAGE.sub(lambda advice: _what_is_left(advice, facts), finding.fix)
    if facts.command_line and not facts.command_line.on("enable_batching") and finding.id == "probe.answer":
        cause, fix = cause and _ABOUT_BATCHING.sub("", cause).strip(), _ABOUT_BATCHING.sub("", fix).strip()
    if fix != finding.fix:
        fix = re.sub(r"(^|\. )([a-z])", lambda start: start[1] + start[2].upper(), fix)
    return replace(finding, cause=cause, fix=fix)


def _what_is_left(advice: re.Match[str], facts: Facts) -> str:
    assert facts.image
    exporters = (release_of(served.model.exporter) for served in facts.models)
    wanted = release_of(advice["release"]) or max(filter(None, exporters), default=None)
    running, joint = facts.image.server.release, advice["joint"]
    if wanted is None or running is None or running < wanted:
        return advice[0]
    if "-gpu" in advice[0] and not facts.image.cuda.runtime:
        return f"use a -gpu image{joint}"
    # A build of one's own may lack what the release has, and then the flag that follows cannot help.
    needs_official = "official" in advice["image"] or "with" in joint or "and start" in advice.string
    if needs_official and "tensorflow/serving:" not in (facts.deployment.image or ""):
        return f"use an official {'-gpu ' if '-gpu' in advice[0] else ''}image{joint}"
    if joint == ".":
        return "the server's release is new enough, so try another build of it."
    return "start the server with " if "with" in joint else ""
