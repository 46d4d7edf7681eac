"""What the model's own files show."""

from collections.abc import Iterator, Sequence

from validator.checks.check import Check, check, failed_load, passed, problem, skipped
from validator.core.findings import SERVER, Basis, Finding, Status, Subject
from validator.core.text import listing
from validator.facts.facts import Facts
from validator.facts.models import ServedModel, not_dense
from validator.savedmodel.model import Method, Signature, TensorSpec
from validator.serving.releases import name_of, release_of

FAIL, WARN, MODEL = Status.FAIL, Status.WARN, Basis.MODEL

tags = Check("model.tags", "The model has a graph with the tags that the server asks for.")
permissions = Check("model.permissions", "The server's user may read the model.")


@check("model.layout", "The path holds a SavedModel, or numbered versions of one.")
def layout(facts: Facts) -> Iterator[Finding]:
    given = facts.job.model
    if given is None or given.enclosing is None or "model_config_file" in facts.config.texts:
        return
    for served in facts.models[:1]:
        has_versions = served.model.path != given.path.resolve()
        where = "at the base path" if has_versions else "as a numbered folder under the base path, such as 1"
        yield problem(
            WARN,
            Subject(served.name),
            f"The server cannot load {given.enclosing} itself",
            MODEL,
            cause=f"The model is further down, in {given.path.relative_to(given.enclosing)}, and that is "
            "what was validated. The server looks only in the numbered folders directly under its base path.",
            fix=f"Deploy {given.path} {where}, and give that folder with --model.",
        )


@check("model.format", "saved_model.pb is complete, and can be parsed.")
def format_(facts: Facts) -> Iterator[Finding]:
    for served in facts.models:
        exporter = f", exported by TensorFlow {served.model.exporter}" if served.model.exporter else ""
        yield passed(served.subject, f"A SavedModel{exporter}", MODEL)


@check("model.signatures", "The model has signatures that TF Serving can call.")
def signatures(facts: Facts) -> Iterator[Finding]:
    for served in facts.models:
        names = list(served.model.signatures)
        if not names:
            yield problem(
                FAIL,
                served.subject,
                "The model has no signature",
                MODEL,
                cause="A signature is a function that clients can call. Without one, "
                "the model loads but cannot answer any request.",
                fix='Export it with one: tf.saved_model.save(model, path, signatures={"serving_default": '
                "fn}), "
                "or model.export(path) in Keras.",
            )
        elif "serving_default" not in names and not facts.options.signatures:
            yield problem(
                WARN,
                served.subject,
                "No signature is named serving_default",
                MODEL,
                cause=f"A request that names no signature is refused. The model has {listing(names)}.",
                fix="Send signature_name with every request, or export one signature as serving_default.",
            )
        else:
            yield passed(served.subject, f"Signatures: {listing(names)}", MODEL)
        yield from _without_outputs(served, facts.options.signatures)
    for subject, _, signature in facts.signatures():
        if odd := not_dense(signature):
            yield problem(
                FAIL,
                subject,
                f"The signature has a ragged or sparse tensor: {listing(odd)}",
                MODEL,
                cause="TF Serving accepts and returns only dense tensors, so every request fails.",
                fix="In the export script, convert it with .to_tensor() or tf.sparse.to_dense(), "
                "or return its parts as separate dense tensors.",
            )
        elif returned := signature.outputs_that_are_inputs:
            yield problem(
                FAIL,
                subject,
                f"An output of the signature is one of its inputs: {listing(returned)}",
                MODEL,
                cause="TF Serving refuses to return the same tensor that it was given, "
                "so every request fails. TensorFlow in Python allows it.",
                fix="In the export script, wrap that output in tf.identity().",
            )


def _without_outputs(served: ServedModel, selected: Sequence[str]) -> Iterator[Finding]:
    """Such a signature is harmless unless clients call it. Every TF-Agents policy has one."""
    empty = [name for name, signature in served.model.signatures.items() if not signature.outputs]
    called = {*(selected or ["serving_default"]), *(request.signature for request in served.requests)}
    for name in empty:
        subject = Subject(served.name, served.version, name)
        if name in called or len(empty) == len(served.model.signatures):
            yield problem(
                FAIL,
                subject,
                "The signature returns nothing",
                MODEL,
                cause="TF Serving refuses every request to a signature that has no outputs.",
                fix="In the export script, return a tensor from it.",
            )
        else:
            yield skipped(subject, "Not called: the signature returns nothing")


@check(
    "model.links",
    "No symbolic link in the model points to a file that the server cannot see.",
    explains=failed_load,
)
def links(facts: Facts) -> Iterator[Finding]:
    for served in facts.models:
        if served.lost_links or served.model.escaping_links:
            found = served.lost_links or served.model.escaping_links
            yield problem(
                FAIL if served.lost_links else WARN,
                served.subject,
                "Symbolic links lead out of the model's folder",
                MODEL,
                cause="Only the folder is mounted in a container, so the links are broken there. "
                "A Hugging Face cache and DVC store files this way.",
                fix="Deploy a copy that holds the files themselves (cp -rL), "
                "or mount what the links point to.",
                evidence=[f"{link} -> {target}" for link, target in list(found.items())[:3]],
            )


def _file_faults(facts: Facts, check_id: str, summary: str) -> Iterator[Finding]:
    for served in facts.models:
        if faults := [fault for fault in served.model.faults if fault.check == check_id]:
            first, *others = faults
            more = [fault.message for fault in others[:4]]
            yield problem(
                FAIL, served.subject, summary, MODEL, cause=first.message, fix=first.fix, evidence=more
            )


@check(
    "model.variables",
    "Every variable that a signature reads is restored from the checkpoint.",
    ("model.links",),
    explains=failed_load,
)
def variables(facts: Facts) -> Iterator[Finding]:
    faults = list(_file_faults(facts, "model.variables", "The model's weights are missing or damaged"))
    yield from faults
    damaged = {finding.scope for finding in faults}
    for subject, served, signature in facts.signatures():
        names = signature.needs.unrestored_variables
        if names and served.subject not in damaged:
            yield problem(
                WARN if subject in facts.answered else FAIL,
                subject,
                "The signature reads variables that the server never restores",
                MODEL,
                cause="They are not in the checkpoint that the server loads, "
                "though Python can load the model. "
                "This happens when a Keras 3 model is written with tf.saved_model.save.",
                fix="Export with model.export(path) or keras.export.ExportArchive. "
                "Outside Keras, keep each variable as an attribute of the saved object.",
                evidence=[f"never restored: {listing(names)}"],
            )


@check("model.tables", "Every lookup table or iterator that a signature reads is initialized on loading.")
def tables(facts: Facts) -> Iterator[Finding]:
    for subject, _, signature in facts.signatures():
        if names := signature.needs.uninitialized_tables:
            yield problem(
                WARN if subject in facts.answered else FAIL,
                subject,
                "The signature reads a lookup table that is never initialized",
                MODEL,
                cause="The model was exported without an op that fills the table when the model loads.",
                fix="TF1: export with main_op=tf.tables_initializer(). "
                "TF2: keep the table as an attribute of the saved object.",
                evidence=[f"never initialized: {listing(names)}"],
            )


@check("model.assets", "The model's asset files are all there.", ("model.links",), explains=failed_load)
def assets(facts: Facts) -> Iterator[Finding]:
    return _file_faults(facts, "model.assets", "An asset file is missing or damaged")


@check(
    "model.warmup",
    "The model's warmup file, if it has one, can be replayed.",
    ("model.links",),
    explains=failed_load,
)
def warmup(facts: Facts) -> Iterator[Finding]:
    if facts.command_line is None or facts.command_line.on("enable_model_warmup"):
        yield from _file_faults(facts, "model.warmup", "The warmup file stops the model from loading")


@check("model.python", "No signature calls back into Python.")
def python(facts: Facts) -> Iterator[Finding]:
    at_load = [(served.subject, served.model.loading) for served in facts.models]
    in_requests = [(subject, signature.needs) for subject, _, signature in facts.signatures()]
    for subject, needs in (*at_load, *in_requests):
        if needs.python_ops:
            yield problem(
                FAIL,
                subject,
                "The model calls back into Python",
                MODEL,
                cause="tf.py_function and tf.numpy_function are not saved with the model, and the server has "
                "no interpreter. No image or flag changes that.",
                fix="Rewrite that step with TensorFlow ops, or move it into the client.",
                evidence=needs.python_ops,
            )


@check("model.files", "The model reads and writes no files outside its own folder.")
def files(facts: Facts) -> Iterator[Finding]:
    for subject, served, signature in facts.signatures():
        sites = (*signature.needs.outside_files, *served.model.loading.outside_files)
        if written := (*signature.needs.written_paths, *served.model.loading.written_paths):
            yield problem(
                WARN,
                subject,
                f"The model writes to files outside its own folder: {listing(written, 3)}",
                MODEL,
                cause="The paths are fixed in the model, so it fails wherever the server may not write "
                "there, as in a read-only container.",
                fix="Remove the write from the export script, or mount a writable folder at that path.",
                evidence=sites,
            )
        elif paths := (*signature.needs.fixed_paths, *served.model.loading.fixed_paths):
            yield problem(
                WARN,
                subject,
                f"The model uses files outside its own folder: {listing(paths, 3)}",
                MODEL,
                cause="The graph names them by a fixed path, so it works only where that path exists.",
                fix="Track each file as a tf.saved_model.Asset and export again, or mount it at that path.",
                evidence=sites,
            )


@check("model.exporter", "The server's TensorFlow is at least as new as the one that exported the model.")
def exporter(facts: Facts) -> Iterator[Finding]:
    server = facts.image.server if facts.image else None
    running = (release_of(server.tensorflow) or server.release) if server else None
    for served in facts.models:
        if running is None or (wrote := release_of(served.model.exporter)) is None:
            continue
        summary = f"Exported by TensorFlow {served.model.exporter}, and served by {name_of(running)}"
        if wrote <= running:
            yield passed(served.subject, summary, MODEL)
        else:
            yield problem(
                WARN,
                served.subject,
                summary,
                MODEL,
                cause="An older server may lack the model's ops, "
                "and silently ignores attributes it does not know.",
                fix=f"Serve with release {name_of(wrote)} or later, "
                f"or export with TensorFlow {name_of(running)}.",
            )


@check("model.baseline", "Clients of the version in production (--baseline) keep working.")
def baseline(facts: Facts) -> Iterator[Finding]:
    if facts.baseline is None or not facts.models:
        return
    served = _successor(facts.options.baseline_name, facts.models)
    if served is None:
        yield problem(
            Status.UNVERIFIED,
            SERVER,
            "No served model succeeds the --baseline model",
            None,
            cause=f"The server has several models, and none is named {facts.options.baseline_name}.",
            fix="Name the baseline's folder like the model that replaces it.",
        )
        return
    for name, old in facts.baseline.signatures.items():
        if facts.options.signatures and name not in facts.options.signatures:
            continue
        subject, new = Subject(served.name, served.version, name), served.model.signatures.get(name)
        breaks = list(_breaks(old, new)) if new else [f"signature {name} is gone"]
        if breaks:
            yield problem(
                FAIL,
                subject,
                "Clients of the --baseline model would break",
                MODEL,
                cause=f"Compared with {facts.baseline.path}, {listing(breaks, 3)}.",
                fix="Keep the old signature beside the new one, or update the clients first.",
                evidence=breaks[3:10],
            )
        else:
            yield passed(
                subject,
                "Its inputs and outputs are compatible with --baseline; the answers were not compared",
                MODEL,
            )


def _successor(name: str, models: Sequence[ServedModel]) -> ServedModel | None:
    """The newest version of the only served model, or else of the one with the baseline's name."""
    is_alone = len({served.name for served in models}) == 1
    versions = (served for served in models if is_alone or served.name == name)
    return max(versions, key=lambda served: served.version, default=None)


def _breaks(old: Signature, new: Signature) -> Iterator[str]:
    if old.method is not new.method and old.method is not Method.PREDICT:
        yield f"its method changed from {old.method} to {new.method}"
    for name in new.inputs:
        if name not in old.inputs:
            required = "REST requires it in spite of its default" if name in new.defaults else "required"
            yield f"input {name} is new, and {required}"
        elif name in old.defaults and name not in new.defaults:
            yield f"input {name} has lost its default"
    for kind, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for name, was in before.items():
            if (now := after.get(name)) is None:
                yield f"{kind} {name} is gone"
            elif now.dtype != was.dtype or not (_takes(now, was) if kind == "input" else _agrees(now, was)):
                yield f"{kind} {name} changed from {was} to {now}"
    if len(old.outputs) == 1 < len(new.outputs):
        yield "it has several outputs instead of one, so REST wraps them in an object by name"


def _takes(new: TensorSpec, old: TensorSpec) -> bool:
    """Whether every shape that the old input took still fits. Old exports declare none."""
    if new.shape is None or old.shape is None:
        return True
    return len(new.shape) == len(old.shape) and all(
        n in (None, o) for n, o in zip(new.shape, old.shape, strict=True)
    )


def _agrees(new: TensorSpec, old: TensorSpec) -> bool:
    """A size that is no longer declared may well be unchanged."""
    if new.shape is None or old.shape is None:
        return True
    pairs = zip(new.shape, old.shape, strict=False)
    return len(new.shape) == len(old.shape) and all(None in pair or pair[0] == pair[1] for pair in pairs)


CHECKS = (
    layout,
    format_,
    tags,
    signatures,
    links,
    permissions,
    variables,
    tables,
    assets,
    warmup,
    python,
    files,
    exporter,
    baseline,
)
