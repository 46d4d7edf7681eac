"""parity.images, on answers that are made up here."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import replay
from validator.calls.trial import Call, Exchange, Transport
from validator.features.reference.facts import ReferenceAnswer, References
from validator.features.update.answers import Answers, FirstImage, ImageAnswers
from validator.features.update.images import images
from validator.inputs.request import Origin, Request
from validator.serving.reply import OK, Reply

SCORES = np.random.default_rng(0).normal(size=(1000, 5)).astype(np.float32)
LABELS = SCORES.argmax(axis=1)
BFLOAT16 = ("--mixed_precision=bfloat16",)


@pytest.fixture(scope="module")
def compared(recordings):
    base = replay.facts_of(recordings, "xla_jit_on")

    def run(outputs, request, flags=(), python=None):
        reply = Reply(OK, outputs) if outputs else Reply("INVALID_ARGUMENT", error="too many rows")
        call = Call(Transport.GRPC, request, reply)
        exchanges = (Exchange(call),) if outputs else base.trials[0].exchanges
        trial = replace(base.trials[0], exchanges=exchanges)
        image = replace(base.image, command=replace(base.image.command, flags=flags))
        references = {exchanges[0]: ReferenceAnswer(python)} if python else {}
        facts = base.including(image, replace(base.launch, trials=(trial,)), References(references))
        return facts, Answers(trial, (call,), checksum="checksum")

    def compare(first, ours, origin=Origin.INVENTED, flags=(), python=None, checksum="checksum"):
        request = Request("serving_default", {}, origin, "a request")
        first_facts, first_answers = run(first, request, python=python)
        facts, answers = run(ours, request, flags, python)
        answers = replace(answers, first=first_answers, checksum=checksum)
        (finding,) = images.judge(facts.including(FirstImage(first_facts), ImageAnswers((answers,))))
        return finding

    return compare


def changed(values, rows, by):
    values = values.copy()
    values[:rows] += by
    return values


def swapped(rows):
    """The two best classes change places."""
    scores = SCORES.copy()
    for row in scores[:rows]:
        best = row.argsort()[-2:]
        row[best] = row[best[::-1]]
    return scores


@pytest.mark.parametrize(
    ("first", "ours", "how", "status", "words"),
    [
        ({"y": SCORES}, {"y": SCORES * (1 + 1e-6)}, {}, "pass", "on 1,000 rows"),
        ({"y": SCORES * np.nan}, {"y": SCORES * np.nan}, {}, "pass", "on 1,000 rows"),
        ({"y": SCORES}, {"y": changed(SCORES, 300, 1)}, {}, "fail", "300 of 1,000 rows"),
        ({"y": SCORES}, {"y": SCORES[:, :4]}, {}, "fail", "1,000 of 1,000 rows"),
        ({"y": SCORES}, {"y": changed(SCORES, 2, 1)}, {}, "warn", "2 of 1,000 rows"),
        ({"y": SCORES}, {"y": changed(SCORES, 2, 1)}, {"origin": Origin.GIVEN}, "fail", "2 of 1,000 rows"),
        ({"y": LABELS}, {"y": changed(LABELS, 11, 1)}, {}, "warn", "11 of 1,000 labels changed on invented"),
        ({"y": LABELS}, {"y": changed(LABELS, 3, 1)}, {"origin": Origin.GIVEN}, "warn", "on your requests"),
        ({"y": LABELS}, {"y": LABELS + 1}, {}, "fail", "1,000 of 1,000 labels changed"),
        ({"y": LABELS}, {"y": LABELS + 1}, {"flags": BFLOAT16}, "warn", "1,000 of 1,000 labels changed"),
        ({"logits": SCORES}, {"logits": swapped(40)}, {}, "fail", "40 of 1,000 labels changed"),
        ({"y": SCORES}, {"y": SCORES * 1.01}, {}, "fail", "rows have other values"),
        ({"y": SCORES}, {"y": SCORES * 1.01}, {"flags": BFLOAT16}, "warn", "rows have other values"),
        ({"y": SCORES}, {"y": SCORES * 2}, {"flags": BFLOAT16}, "fail", "rows have other values"),
        ({"y": SCORES}, {"y": SCORES * 2}, {"checksum": "other"}, "warn", "different models"),
        ({"y": SCORES}, {"y": SCORES * 2}, {"python": {"y": SCORES * 2}}, "warn", "the first one does not"),
        ({"y": SCORES}, {"y": SCORES * 2}, {"python": {"y": SCORES}}, "fail", "too large to be rounding"),
        ({"y": SCORES}, None, {}, "warn", "1 of 1 requests"),
    ],
)
def test_the_status_and_the_count(compared, first, ours, how, status, words):
    finding = compared(first, ours, **how)
    assert finding.status == status and words in f"{finding.summary} {finding.cause}"


def test_classes_that_tie_may_change_places(compared):
    first = np.array([[0.5, 0.5 - 1e-7]], np.float32)
    finding = compared({"y": first}, {"y": first[:, ::-1]})
    assert (finding.status, finding.evidence) == ("pass", ("0 of 1 labels changed on invented requests",))


def test_the_largest_element_of_an_embedding_is_no_label(compared):
    assert "labels" not in compared({"embedding": SCORES}, {"embedding": swapped(40)}).summary


def test_the_first_image_has_no_such_check_and_one_that_never_answered_leaves_a_skip(recordings):
    facts = replay.facts_of(recordings, "xla_jit_on")
    assert not list(images.judge(facts))
    (finding,) = images.judge(facts.including(FirstImage(replay.facts_of(recordings, "xla_jit_off"))))
    assert finding.status == "skip"
