"""`inspect`: what a model needs, with no server, or what an image offers, with no model."""

import json
import shlex
from dataclasses import replace

from validator.calls.caller import not_for_rest
from validator.calls.served import not_dense
from validator.commands.validate import refuse_misuse
from validator.core.deadline import Deadline
from validator.core.deployment import Deployment
from validator.core.errors import UsageError
from validator.core.options import Options
from validator.core.progress import Progress, silent
from validator.core.redact import masking
from validator.core.report import CommandName, Report, SignatureRow
from validator.core.text import listing
from validator.deployments.resolve import resolved
from validator.features.facts import Facts, JobFacts, XlaCanaries
from validator.features.model.reader import ModelReader
from validator.inputs.given.files import warmup_requests
from validator.inputs.invent import invent
from validator.inputs.request import NoRequestError
from validator.run.assemble import assemble
from validator.run.engine import open_engine, tools_of
from validator.run.job import raise_common_misuse
from validator.run.judge import judge
from validator.run.loop import ON_FILES, ON_SERVER, run_steps
from validator.savedmodel.model import Needs, SavedModel, Signature
from validator.savedmodel.packages import is_core_op, package_of
from validator.serving import rest
from validator.serving.reply import Address
from validator.storage.store import Store

_URL = f"http://localhost:8501{rest.path_of(Address('model'))}:predict"
_MOST_LISTED = 100  # elements; a larger tensor is made by a line of Python instead


def inspect(deployment: Deployment, options: Options, progress: Progress = silent) -> Report:
    """Of the model if the deployment has one, or else of its server."""
    with (
        resolved(deployment) as deployment,
        masking(deployment, progress) as progress,
        Store(progress) as store,
    ):
        refuse_misuse(deployment, options)
        if deployment.model is None:
            return _inspect(Facts(deployment, options), progress)
        model, *others = store.find([deployment.model]).separate
        if others:
            names = listing(each.name for each in (model, *others))
            raise UsageError(
                f"{deployment.model} holds several models: {names}.", "inspect takes one of them."
            )
        if model.error:
            raise model.error
        facts = Facts(replace(deployment, model=model.path), options, JobFacts(model))
        return store.relabelled(_inspect(facts, progress))


def _inspect(facts: Facts, progress: Progress) -> Report:
    deployment, options = facts.deployment, facts.options
    if deployment.definition:
        raise UsageError("inspect does not build an image.", "Run docker compose build, and give --image.")
    if deployment.model:
        facts = run_steps(ON_FILES, facts, [ModelReader(options, progress)])
    else:
        with open_engine(deployment, Deadline(options.timeout), progress) as engine:
            facts = facts.including(engine.runtime, errors=engine.errors)
            if engine.workspace:
                facts = run_steps(ON_SERVER, facts, tools_of(engine.workspace))
        if canaries := facts.get(XlaCanaries):  # its only launch with the deployment's settings
            facts = facts.including(canaries.launch)
    raise_common_misuse([facts])
    rows = tuple(
        _row(str(subject), served.model, signature) for subject, served, signature in facts.signatures()
    )
    return replace(assemble(facts, judge(facts, note_unreached=False), CommandName.INSPECT), signatures=rows)


def _row(subject: str, model: SavedModel, signature: Signature) -> SignatureRow:
    return SignatureRow(
        subject,
        str(signature.method),
        {name: str(spec) for name, spec in signature.inputs.items()},
        {name: str(spec) for name, spec in signature.outputs.items()},
        _needs(signature.needs),
        _curl(model, signature),
    )


def _needs(needs: Needs) -> tuple[str, ...]:
    return (
        *(f"XLA, for {reason}" for reason in needs.reasons_for_xla),
        *(
            f"platform {' or '.join(item.platforms)}, for {item.site}"
            for item in needs.xla_modules
            if item.platforms
        ),
        *(
            f"op {op}, from {package_of(op) or 'outside TensorFlow'}"
            for op in needs.ops
            if not is_core_op(op)
        ),
        *(f"Python, for {site}" for site in needs.python_ops),
        *(f"a {kind}, for {site}" for kind, site in needs.pinned.items() if kind != "CPU"),
        *(f"probably a GPU, for the channels-first {site}" for site in needs.channels_first),
        *(f"the file {path}" for path in needs.fixed_paths),
        *(f"to write {path}" for path in needs.written_paths),
    )


def _curl(model: SavedModel, signature: Signature) -> str | None:
    """None where REST cannot call the signature."""
    if not signature.inputs or not_for_rest(signature) or not_dense(signature):
        return None
    recorded = [request for request in warmup_requests(model) if request.signature == signature.name]
    try:
        request = recorded[0] if recorded else next(invent(model, signature))
    except (NoRequestError, StopIteration):
        return None
    large = {
        name: value
        for name, value in request.inputs.items()
        if value.size > _MOST_LISTED and value.dtype != object
    }
    body = rest.request_body(signature.name, {k: v for k, v in request.inputs.items() if k not in large})
    if not large:
        return shlex.join(["curl", "-d", json.dumps(body), _URL])
    filled = (
        f'b["inputs"][{json.dumps(name)}] = {_filled(v.flat[0].item(), v.shape)}' for name, v in large.items()
    )
    script = "; ".join(
        ["import json", f"b = json.loads({json.dumps(json.dumps(body))})", *filled, "print(json.dumps(b))"]
    )
    return f"{shlex.join(['python3', '-c', script])} | {shlex.join(['curl', '-d', '@-', _URL])}"


def _filled(value: object, shape: tuple[int, ...]) -> str:
    """A Python expression for nested lists of one value."""
    text = repr(value)
    for length in reversed(shape):
        text = f"[{text}] * {length}"
    return text
