"""Made-up results that between them fill every field of a report."""

from dataclasses import replace

from validator.core.deployment import Change
from validator.core.findings import Basis, Finding, Status
from validator.core.report import (
    BackendRow,
    Comparison,
    Compiler,
    Effect,
    FlagRow,
    Latency,
    LogNote,
    ModelRow,
    Performance,
    PlatformRow,
    Report,
    SignatureRow,
    Source,
    Target,
    Verdict,
)

FLAG = "--xla_cpu_compilation_enabled=true"
COMMAND = f"docker run -p 8501:8501 -v /srv/bart:/models/model:ro tensorflow/serving:2.19.1 {FLAG}"

DISABLED = Finding(
    "xla.enabled",
    "model/1/serving_default",
    Status.FAIL,
    "XLA compilation is switched off.",
    Basis.LIVE,
    cause="The model needs XLA for XlaDynamicUpdateSlice, which TF Serving disables by default.",
    fix=f"Start the server with {FLAG}.",
    evidence=("INTERNAL: XLA compilation disabled",),
    change=Change(add_flags=(FLAG,)),
    fix_verified=True,
    fix_command=COMMAND,
)
PASSED = Finding("model.format", "model/1", Status.PASS, "The SavedModel can be read.", Basis.MODEL)
WARNED = Finding("model.warmup", "model/1", Status.WARN, "There is no warmup file.", fix="Add one.")
SKIPPED = Finding("probe.rest", "model/1/score", Status.SKIP, "Not run.", blocked_by="xla.enabled")
NO_GPU = Finding("platform.device", "cuda", Status.UNVERIFIED, "This machine has no GPU.")
WAIVED = replace(NO_GPU, waived="--allow-unverified platform")

FAILING = Report(
    Verdict.FAIL,
    1,
    (PASSED, WARNED, DISABLED, replace(DISABLED, subject="model/1/score"), SKIPPED, WAIVED),
    target=Target(
        "docker",
        "tensorflow/serving:2.19.1",
        "sha256:" + "ab" * 32,
        "2.19.1",
        "cpu",
        "the image has no CUDA libraries",
        "/srv/bart",
        ("--max_num_load_retries=0",),
        ("The folder was mounted as version 1.",),
    ),
    platforms={
        "cpu": PlatformRow(
            Compiler.REGISTERED, Basis.LIVE, False, ("The test model was refused as disabled.",)
        ),
        "cuda": PlatformRow(Compiler.MISSING, Basis.BINARY),
    },
    flags=(
        FlagRow("--port=8500", Source.IMAGE, Effect.EFFECTIVE, ("gRPC answered there.",)),
        FlagRow("--max_num_load_retries=0", Source.VALIDATOR, Effect.ACCEPTED),
        FlagRow(
            "--xla_cpu_compilation_enable=true",
            Source.USER,
            Effect.IGNORED,
            ("The server called it an unknown argument.",),
        ),
    ),
    performance=Performance(
        1.62, 412 << 20, (Latency("model/1/encode", 1840.0, 12.4, 31.0, 50), Latency("model/1/tokenize", 4.2))
    ),
    log=(
        LogNote(Status.FAIL, "INTERNAL: XLA compilation disabled", 4, "XLA compilation is switched off."),
        LogNote(Status.PASS, "Using InsecureServerCredentials", 1, "That is the default."),
    ),
    log_tail=("Running gRPC ModelServer at 0.0.0.0:8500 ...", "NET_LOG: Entering the event loop ..."),
    outputs=("report.json",),
)
PASSING = Report(
    Verdict.PASS,
    0,
    (PASSED, Finding("xla.enabled", "model/1/serving_default", Status.PASS, "XLA compiled it.")),
    target=Target("docker", "tensorflow/serving:2.20.0", server_version="2.20.0", model="/srv/bart"),
)
INSPECTED = Report(
    Verdict.PASS,
    0,
    (PASSED,),
    "inspect",
    signatures=(
        SignatureRow(
            "model/1/score",
            "predict",
            {"x": "float32 [?, 3]"},
            {"y": "float32 [?]"},
            ("XLA",),
            "curl -d '{}' localhost:8501",
        ),
    ),
    backends=(BackendRow("jax", "0.5.0", ("cpu",), "cuda", "cpu:0"),),
)
COMPARED = Comparison((FAILING, PASSING))


def of(report, model, image, **row):
    target = replace(report.target, model=model, image=image)
    return replace(report, target=target, models=(ModelRow("model", report.verdict, **row),))


MODELS = Comparison(
    (
        of(PASSING, "models/churn", "serving:1", inputs=12),
        of(FAILING, "models/fraud", "serving:1"),
        of(FAILING, "models/rank", "serving:1", expected=3),
    )
)
MODELS_BY_IMAGES = Comparison(
    (*MODELS.runs, *(of(PASSING, run.target.model, "serving:2") for run in MODELS.runs))
)
ONE_SERVER = replace(FAILING, models=(ModelRow("churn", Verdict.PASS), ModelRow("fraud", Verdict.FAIL)))
EMPTY = Report(Verdict.UNVERIFIED, 3, ())

HOSTILE = (
    "::error::x\n::add-mask::y\r##[error]z \x1b]0;title\x07\x1b[2J\x00\x9b \udcff \u202e [red]r[/red] é漢 "
    "<script>document.title='hacked'</script><img src=//127.0.0.1:9/i> "
    "]]> | ``` [a](http://127.0.0.1:9) **b** %0A"
)


def saying(text):
    """A report in which every string that a model, a log or a user can choose is `text`."""
    finding = Finding(
        "log.errors",
        text,
        Status.FAIL,
        text,
        cause=text,
        fix=text,
        evidence=(text, text + "2"),
        fix_command=text,
        change=Change((text,), (text,), {"NAME": text}),
    )
    return Report(
        Verdict.FAIL,
        1,
        (
            finding,
            replace(finding, id="xla.module", waived=text),
            replace(finding, id="model.tags", status=Status.PASS),
        ),
        target=Target("docker", text, text, text, "cpu", text, text, (text,), (text,)),
        platforms={"cpu": PlatformRow(evidence=(text,))},
        flags=(FlagRow(text, Source.USER, Effect.IGNORED, (text,)),),
        performance=Performance(latencies=(Latency(text, 1.0),)),
        log=(LogNote(Status.FAIL, text, 1, text),),
        log_tail=(text,),
        signatures=(SignatureRow(text, text, {text: text}, {text: text}, (text,), text),),
        backends=(BackendRow(text, text, (text,), text, text),),
        outputs=(text,),
        models=(ModelRow(text, Verdict.FAIL), ModelRow(text + "2", Verdict.PASS)),
    )


ATTACKS = (
    saying(HOSTILE),
    Comparison((saying(HOSTILE), saying(HOSTILE))),
    Comparison((saying(HOSTILE), of(PASSING, HOSTILE + "2", HOSTILE))),
)
ALL = (FAILING, PASSING, INSPECTED, COMPARED, MODELS, MODELS_BY_IMAGES, ONE_SERVER, EMPTY, *ATTACKS)
