"""What the model's own files show."""

from collections.abc import Iterator, Sequence

from validator.calls.served import ServedModel, not_dense
from validator.core.findings import Basis, Finding, Status, Subject
from validator.core.text import listing
from validator.features.check import (
    Check,
    FileCheck,
    Uses,
    failed_load,
    failure,
    passed,
    problem,
    skipped,
    warning,
)
from validator.features.facts import Facts
from validator.image.facts import ImageFacts
from validator.savedmodel.model import Method
from validator.savedmodel.warmup import WARMUP_FILE
from validator.serving.releases import name_of, release_of


@FileCheck("model.layout", "The path holds a SavedModel, or numbered versions of one.")
def layout(facts: Facts) -> Iterator[Finding]:
    given = facts.job.model
    if given is None or given.enclosing is None or "model_config_file" in facts.config.texts:
        return
    for served in facts.models[:1]:
        has_versions = served.model.path != given.path.resolve()
        where = "at the base path" if has_versions else "as a numbered folder under the base path, such as 1"
        yield warning(
            Subject(served.name),
            f"The server cannot load {given.enclosing} itself",
            cause=f"The model is further down, in {given.path.relative_to(given.enclosing)}, and that is "
            "what was validated. The server looks only in the numbered folders directly under its base path.",
            fix=f"Deploy {given.path} {where}, and give that folder with --model.",
        )


@FileCheck("model.format", "saved_model.pb is complete, and can be parsed.")
def format_(facts: Facts) -> Iterator[Finding]:
    for served in facts.models:
        exporter = f", exported by TensorFlow {served.model.exporter}" if served.model.exporter else ""
        yield passed(served.subject, f"A SavedModel{exporter}")


tags = FileCheck("model.tags", "The model has a graph with the tags that the server asks for.")


@FileCheck("model.signatures", "The model has signatures that TF Serving can call.", uses=Uses.REQUESTS)
def signatures(facts: Facts) -> Iterator[Finding]:
    for served in facts.models:
        names = list(served.model.signatures)
        if not names:
            yield failure(
                served.subject,
                "The model has no signature",
                cause="A signature is a function that clients can call. Without one, "
                "the model loads but cannot answer any request.",
                fix='Export it with one: tf.saved_model.save(model, path, signatures={"serving_default": '
                "fn}), "
                "or model.export(path) in Keras.",
            )
        elif "serving_default" not in names and not facts.options.signatures:
            yield warning(
                served.subject,
                "No signature is named serving_default",
                cause=f"A request that names no signature is refused. The model has {listing(names)}.",
                fix="Send signature_name with every request, or export one signature as serving_default.",
            )
        else:
            yield passed(served.subject, f"Signatures: {listing(names)}")
        yield from _without_outputs(served, facts.options.signatures)
    for subject, _, signature in facts.signatures():
        if odd := not_dense(signature):
            yield failure(
                subject,
                f"The signature has a ragged or sparse tensor: {listing(odd)}",
                cause="TF Serving accepts and returns only dense tensors, so every request fails.",
                fix="In the export script, convert it with .to_tensor() or tf.sparse.to_dense(), "
                "or return its parts as separate dense tensors.",
            )
        elif returned := signature.outputs_that_are_inputs:
            yield failure(
                subject,
                f"An output of the signature is one of its inputs: {listing(returned)}",
                cause="TF Serving refuses to return the same tensor that it was given, "
                "so every request fails. TensorFlow in Python allows it.",
                fix="In the export script, wrap that output in tf.identity().",
            )
        elif wrong := {name: spec for name, spec in signature.inputs.items() if spec.declared_dtype}:
            name, spec = next(iter(wrong.items()))
            api = "" if signature.method is Method.PREDICT else f"the {signature.method} API, or "
            yield warning(
                subject,
                f"The signature declares {spec.declared_dtype} for {name}, and the graph takes {spec.dtype}",
                cause="REST Predict uses the declared type, and so do clients written from the metadata.",
                fix="In the export script, build the signature from the tensor itself. "
                f"Until then, call it through {api}gRPC Predict with {spec.dtype} values.",
            )


def _without_outputs(served: ServedModel, selected: Sequence[str]) -> Iterator[Finding]:
    """Such a signature is harmless unless clients call it. Every TF-Agents policy has one."""
    empty = [name for name, signature in served.model.signatures.items() if not signature.outputs]
    called = {*(selected or ["serving_default"]), *(request.signature for request in served.requests)}
    for name in empty:
        subject = Subject(served.name, served.version, name)
        if name in called or len(empty) == len(served.model.signatures):
            yield failure(
                subject,
                "The signature returns nothing",
                cause="TF Serving refuses every request to a signature that has no outputs.",
                fix="In the export script, return a tensor from it.",
            )
        else:
            yield skipped(subject, "Not called: the signature returns nothing")


@FileCheck(
    "model.links",
    "No symbolic link in the model points to a file that the server cannot see.",
    explains=failed_load,
    uses=Uses.LAUNCH,
)
def links(facts: Facts) -> Iterator[Finding]:
    for served in facts.models:
        if found := served.lost_links or served.model.escaping_links:
            yield problem(
                Status.FAIL if served.lost_links else Status.WARN,
                served.subject,
                "Symbolic links lead out of the model's folder",
                cause="Only the folder is mounted in a container, so the links are broken there. "
                "A Hugging Face cache and DVC store files this way.",
                fix="Deploy a copy that holds the files themselves (cp -rL), "
                "or mount what the links point to.",
                evidence=[f"{link} -> {target}" for link, target in list(found.items())[:3]],
            )


permissions = FileCheck("model.permissions", "The server's user may read the model.", uses=Uses.LAUNCH)


def _file_faults(facts: Facts, check_id: str, summary: str) -> Iterator[Finding]:
    for served in facts.models:
        if faults := [fault for fault in served.model.faults if fault.check == check_id]:
            first, *others = faults
            more = [fault.message for fault in others[:4]]
            yield failure(served.subject, summary, cause=first.message, fix=first.fix, evidence=more)


@FileCheck(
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
                Status.WARN if subject in facts.answered else Status.FAIL,
                subject,
                "The signature reads variables that the server never restores",
                cause="They are not in the checkpoint that the server loads, "
                "though Python can load the model. "
                "This happens when a Keras 3 model is written with tf.saved_model.save.",
                fix="Export with model.export(path) or keras.export.ExportArchive. "
                "Outside Keras, keep each variable as an attribute of the saved object.",
                evidence=[f"never restored: {listing(names)}"],
            )


@FileCheck("model.tables", "Every lookup table or iterator that a signature reads is initialized on loading.")
def tables(facts: Facts) -> Iterator[Finding]:
    for subject, _, signature in facts.signatures():
        if names := signature.needs.uninitialized_tables:
            yield problem(
                Status.WARN if subject in facts.answered else Status.FAIL,
                subject,
                "The signature reads a lookup table that is never initialized",
                cause="The model was exported without an op that fills the table when the model loads.",
                fix="TF1: export with main_op=tf.tables_initializer(). "
                "TF2: keep the table as an attribute of the saved object.",
                evidence=[f"never initialized: {listing(names)}"],
            )


@FileCheck("model.assets", "The model's asset files are all there.", ("model.links",), explains=failed_load)
def assets(facts: Facts) -> Iterator[Finding]:
    return _file_faults(facts, "model.assets", "An asset file is missing or damaged")


@FileCheck(
    "model.warmup",
    "The model's warmup file, if it has one, can be replayed.",
    ("model.links",),
    explains=failed_load,
)
def warmup(facts: Facts) -> Iterator[Finding]:
    if facts.command_line is None or facts.command_line.on("enable_model_warmup"):
        yield from _file_faults(facts, "model.warmup", "The warmup file stops the model from loading")
    if facts.command_line and facts.command_line.last("enable_model_warmup"):  # `flags.effect` judges it
        return
    for served in (served for served in facts.models if served.model.stray_warmup):
        yield warning(
            served.subject,
            f"The server does not read {served.model.stray_warmup}",
            cause="It looks for a warmup file under one name only, and so does not warm the model up.",
            fix=f"Move that file to {WARMUP_FILE} in the version's folder.",
        )


@FileCheck("model.python", "No signature calls back into Python.")
def python(facts: Facts) -> Iterator[Finding]:
    for subject, needs in facts.needs():
        if needs.python_ops:
            yield failure(
                subject,
                "The model calls back into Python",
                cause="tf.py_function and tf.numpy_function are not saved with the model, and the server has "
                "no interpreter. No image or flag changes that.",
                fix="Rewrite that step with TensorFlow ops, or move it into the client.",
                evidence=needs.python_ops,
            )


@FileCheck("model.files", "The model reads and writes no files outside its own folder.")
def files(facts: Facts) -> Iterator[Finding]:
    for subject, served, signature in facts.signatures():
        sites = (*signature.needs.outside_files, *served.model.loading.outside_files)
        if written := (*signature.needs.written_paths, *served.model.loading.written_paths):
            yield warning(
                subject,
                f"The model writes to files outside its own folder: {listing(written, 3)}",
                cause="The paths are fixed in the model, so it fails wherever the server may not write "
                "there, as in a read-only container.",
                fix="Remove the write from the export script, or mount a writable folder at that path.",
                evidence=sites,
            )
        elif paths := (*signature.needs.fixed_paths, *served.model.loading.fixed_paths):
            yield warning(
                subject,
                f"The model uses files outside its own folder: {listing(paths, 3)}",
                cause="The graph names them by a fixed path, so it works only where that path exists.",
                fix="Track each file as a tf.saved_model.Asset and export again, or mount it at that path.",
                evidence=sites,
            )


@Check(
    "model.exporter",
    "The server's TensorFlow is at least as new as the one that exported the model.",
    basis=Basis.MODEL,
)
def exporter(facts: Facts, image: ImageFacts) -> Iterator[Finding]:
    running = release_of(image.server.tensorflow) or image.server.release
    for served in facts.models:
        if running is None or (wrote := release_of(served.model.exporter)) is None:
            continue
        summary = f"Exported by TensorFlow {served.model.exporter}, and served by {name_of(running)}"
        if wrote <= running:
            yield passed(served.subject, summary)
        else:
            yield warning(
                served.subject,
                summary,
                cause="An older server may lack the model's ops, "
                "and silently ignores attributes it does not know.",
                fix=f"Serve with release {name_of(wrote)} or later, "
                f"or export with TensorFlow {name_of(running)}.",
            )
