"""Whether the server can, and may, compile what the model hands to XLA."""

from collections.abc import Iterator

from validator.calls.canary import Route
from validator.core.deployment import Change
from validator.core.findings import SERVER, Basis, Finding, Platform, Status, Subject
from validator.core.report import Compiler, Source
from validator.core.text import listing
from validator.features.check import Check, failure, once_answered, passed, problem, skipped, warning
from validator.features.facts import Facts
from validator.features.gpu.platform_table import platform_table
from validator.features.gpu.simulation import Simulation
from validator.image.facts import ImageFacts
from validator.savedmodel.model import Needs
from validator.serving import releases
from validator.serving.flags import CPU_XLA, GPU_XLA, XLA_FLAGS, Argument, CommandLine
from validator.serving.markers import Marker


def _needing_xla(facts: Facts) -> list[tuple[Subject, Needs]]:
    return [(subject, needs) for subject, needs in facts.needs() if needs.xla]


def _what(needs: Needs) -> str:
    ops = dict.fromkeys(site.op for site in needs.xla_ops)
    return listing([*ops, *(f"function {name}" for name in needs.must_compile)], 3)


@Check(
    "xla.compiler",
    "The server has XLA (TensorFlow's compiler) for the target platform, if the model needs it.",
    ("platform.device",),
)
def compiler(facts: Facts, platform: Platform) -> Iterator[Finding]:
    row, name = platform_table(facts)[platform], platform.name
    for subject, needs in _needing_xla(facts):
        evidence = [*(f"needs XLA: {reason}" for reason in needs.reasons_for_xla[:3]), *row.evidence]
        if row.compiler is Compiler.UNKNOWN:
            yield skipped(subject, f"Could not tell whether the server has an XLA compiler for {name}")
        elif row.compiler is not Compiler.MISSING:
            yield passed(subject, f"The XLA compiler for {name} is {row.compiler}", row.basis, evidence)
        elif subject in _answered_on_target(facts) and not needs.xla_ops and row.basis is not Basis.SIMULATED:
            yield warning(
                subject,
                "A function with jit_compile=True runs without XLA (TensorFlow's compiler)",
                cause="The server has no XLA at all, so it runs the function without compiling it.",
                fix="To have the function compiled, use an image of a later TF Serving release.",
                evidence=evidence,
            )
        else:
            cause, fix = _no_compiler(facts, needs)
            summary = (
                f"The model needs XLA (TensorFlow's compiler) for {_what(needs)}, "
                f"and the server has no XLA compiler for {name}"
            )
            yield failure(subject, summary, row.basis, cause=cause, fix=fix, evidence=evidence)
    if row.compiler is Compiler.MISSING and facts.clustering.acts_on(facts.platform):
        yield warning(
            SERVER,
            f"{facts.clustering.asked_by} asks for auto-clustering, "
            f"and the server has no XLA compiler for {name}",
            row.basis,
            cause="Auto-clustering has XLA (TensorFlow's compiler) compile groups of ops for speed. "
            "This server runs those ops without compiling them, so the answers are right but no faster.",
            fix="Use an image that has the compiler. Or remove --tf_xla_auto_jit from TF_XLA_FLAGS, "
            "and global_jit_level from the session config.",
            evidence=row.evidence,
        )


def _of_release(facts: Facts, since: releases.Release) -> str:
    is_older = facts.image is None or facts.image.server.is_older_than(since)
    return f" of release {releases.name_of(since)} or later" if is_older else ""


def _no_compiler(facts: Facts, needs: Needs) -> tuple[str, str]:
    export = "export the model without XLA" + ("" if needs.xla_ops else " (jit_compile=False)")
    if facts.platform is Platform.CPU:
        return (
            "This server was built without XLA, and no flag can add it.",
            f"Use an official image{_of_release(facts, releases.CPU_COMPILER_SINCE)} "
            f"with --{CPU_XLA}=true, or {export}.",
        )
    return (
        'The model loads, and then every request on a GPU fails with "Could not find compiler for '
        'platform CUDA". '
        f"--{CPU_XLA} cannot help: it only turns on a compiler that the server has, "
        "and this server has none for the GPU.",
        f"Use an official -gpu image{_of_release(facts, releases.CUDA_COMPILER_SINCE)} "
        f"with --{GPU_XLA}=true; "
        f"or serve on the CPU with --{CPU_XLA}=true; or {export}.",
    )


@Check(
    "xla.module",
    "Each function exported from JAX (an XlaCallModule op) can run on the target platform and the server's "
    "release.",
)
def module(facts: Facts, image: ImageFacts, platform: Platform) -> Iterator[Finding]:
    name, server = platform.name, image.server
    newest = releases.newest_module_version(releases.release_of(server.tensorflow) or server.release)
    for subject, needs in _needing_xla(facts):
        elsewhere = [item for item in needs.xla_modules if item.platforms and name not in item.platforms]
        too_new = [item for item in needs.xla_modules if newest and item.version > newest]
        if elsewhere:
            yield failure(
                subject,
                "The model's JAX function (XlaCallModule) was exported for "
                f"{listing(elsewhere[0].platforms)}, and the target is {name}",
                Basis.MODEL,
                cause="A function converted with jax2tf runs only on the platforms that were named at "
                "export. The default is the platform of the machine that exported it.",
                fix=f'Export with jax2tf.convert(..., native_serialization_platforms=["{platform}"]), '
                "or deploy on the platform that it was exported for. In both cases, "
                f"start the server with --{CPU_XLA}=true or --{GPU_XLA}=true.",
                evidence=[f"{item.site} runs on {listing(item.platforms)}" for item in elsewhere[:3]],
            )
        elif too_new and subject not in facts.answered:
            yield failure(
                subject,
                f"The model's JAX function (XlaCallModule) has format version {too_new[0].version}, "
                f"and the server reads up to {newest}",
                Basis.RELEASE,
                cause="The JAX that exported the model is newer than the server. Asking a much newer JAX for "
                f"version {newest} is not enough: the server cannot read the code that it writes either.",
                fix="Export with a JAX release that is no newer than the server's release, "
                "or use a newer image.",
                evidence=[item.site for item in too_new[:3]],
            )
        elif needs.xla_modules:
            yield passed(
                subject, f"The model's JAX function (XlaCallModule) is allowed to run on {name}", Basis.MODEL
            )


@Check(
    "xla.compiles",
    "XLA can compile every op in the model's functions that have jit_compile=True.",
    silence_passes=once_answered,
)
def compiles(facts: Facts) -> Iterator[Finding]:
    for subject, needs in _needing_xla(facts):
        if needs.uncompilable and subject not in facts.answered:
            yield failure(
                subject,
                "A function with jit_compile=True has ops that XLA (TensorFlow's compiler) cannot compile",
                Basis.MODEL,
                cause="XLA must compile the whole function, and it does not support strings. "
                "TensorFlow does not check this when it saves the model.",
                fix="In the export script, move the string handling out of the function that has "
                "jit_compile=True.",
                evidence=needs.uncompilable[:3],
            )


@Check(
    "xla.enabled",
    "XLA compilation is switched on, if the model needs it.",
    ("platform.device", "xla.compiler", "xla.module", "xla.compiles"),
)
def enabled(facts: Facts, _image: ImageFacts, platform: Platform, line: CommandLine) -> Iterator[Finding]:
    table = platform_table(facts)
    shown = next((row for row in (table[platform], table[Platform.CPU]) if row.enabled is not None), None)
    on = shown.enabled if shown else line.xla
    for subject, needs in _needing_xla(facts):
        if on and shown:
            basis = Basis.SIMULATED if shown.basis is Basis.SIMULATED else Basis.LIVE
            yield passed(subject, "XLA compilation is on", basis, shown.evidence)
        elif on:
            yield passed(subject, "XLA compilation is on", None)
        elif shown or subject not in facts.answered:
            evidence = [f"needs XLA: {reason}" for reason in needs.reasons_for_xla[:3]]
            summary = f"The model needs XLA (TensorFlow's compiler) for {_what(needs)}, and XLA is off"
            yield _disabled(facts, subject, summary, Status.FAIL, evidence)
    if on or not facts.clustering.acts_on(platform) or table[platform].compiler is Compiler.MISSING:
        return
    summary = (
        f"{facts.clustering.asked_by} asks for auto-clustering, which needs XLA (TensorFlow's compiler), "
        "and XLA is off"
    )
    evidence = [f"TF_XLA_FLAGS={facts.env['TF_XLA_FLAGS']}"] if facts.env.get("TF_XLA_FLAGS") else []
    for subject, _, signature in facts.signatures():
        if not signature.needs.xla:
            too_small_to_cluster = subject in _answered_on_target(facts)
            yield _disabled(
                facts, subject, summary, Status.WARN if too_small_to_cluster else Status.FAIL, evidence
            )


def _answered_on_target(facts: Facts) -> frozenset[Subject]:
    if facts.platform is Platform.CPU or facts.gpu_evidence:
        return facts.answered
    simulation = facts.get(Simulation)
    return simulation.completed if simulation else frozenset()


def _disabled(facts: Facts, subject: Subject, summary: str, status: Status, evidence: list[str]) -> Finding:
    assert facts.command_line and facts.image
    arguments = facts.command_line.arguments
    if any(_meant_to_enable(argument) for argument in arguments):
        return skipped(subject, "XLA is off because a flag did not take effect", "flags.effect")
    has_gpu_flag = facts.platform is Platform.CUDA and GPU_XLA in facts.image.server.known_flags
    flag = f"--{GPU_XLA if has_gpu_flag else CPU_XLA}=true"
    turned_off = tuple(a.text for a in arguments if a.name in XLA_FLAGS and a.source is Source.USER)
    declared = facts.deployment.declared
    takes_flags = facts.image.command.forwards or (declared and declared.has_script)
    return problem(
        status,
        subject,
        summary,
        Basis.MODEL,
        cause="TF Serving starts with XLA off, unless a flag turns it on. The model loads, "
        'and requests fail with "XLA compilation disabled".',
        fix=f"Start the server with {flag}."
        if takes_flags
        else f"Add {flag} to the server's command in the image's entrypoint. "
        "The entrypoint does not pass its arguments on to the server.",
        evidence=evidence,
        change=Change(add_flags=(flag,), drop_flags=turned_off) if takes_flags else None,
    )


def _meant_to_enable(argument: Argument) -> bool:
    meant = (argument.correction or argument.text).lstrip("-")
    return bool(argument.mistake) and meant.startswith(XLA_FLAGS) and not meant.endswith("=false")


@Check(
    "xla.routes",
    "A test model that uses XLA in the same way as your model works.",
    ("xla.compiler", "xla.enabled", "env.xla_flags", "platform.tools"),
)
def routes(facts: Facts, simulation: Simulation | None) -> Iterator[Finding]:
    needs = [needs for _, needs in _needing_xla(facts)]
    taken = {
        Route.MUST_COMPILE: any(need.must_compile for need in needs),
        Route.ON_DEMAND: any(need.xla_ops for need in needs),
        Route.CLUSTER: facts.clustering.acts_on(facts.platform),
    }
    for canary in simulation.canaries if simulation else ():
        if taken[canary.route] and canary.reply.ok:  # platform.tools judges one that failed
            yield passed(
                str(canary.route), "A test model ran on the simulated GPU", Basis.SIMULATED, canary.evidence
            )
    for canary in facts.canaries:
        if canary.platform is not facts.platform or not taken[canary.route]:
            continue
        route, known = str(canary.route), canary.reply.diagnosis
        has_own_check = canary.reply.rule in ("xla-disabled", "xla-no-compiler", "op-not-registered")
        if canary.reply.ok:
            summary = "A test model compiled" if canary.compiled else "A test model answered"
            yield passed(route, summary, evidence=canary.evidence)
        elif not has_own_check and not facts.faults:
            yield failure(
                route,
                f"XLA (TensorFlow's compiler) fails on a {canary.route.test_model}, "
                "and your model uses XLA in the same way",
                cause=known.cause if known else "The server failed on a function of only six maths ops.",
                fix=known.fix if known else "Read the error below, and try another TF Serving release.",
                evidence=canary.evidence,
            )


@Check(
    "xla.unused",
    "If a flag turns XLA on, the model has something for XLA to compile.",
    silence_passes=once_answered,
)
def unused(facts: Facts, platform: Platform, line: CommandLine) -> Iterator[Finding]:
    if not (line.xla and facts.models):
        return
    on_cpu = " --tf_xla_cpu_global_jit" if platform is Platform.CPU else ""
    compiled = facts.launch and Marker.XLA_COMPILED in facts.launch.markers
    needed = any(s.needs.xla for served in facts.models for s in served.model.signatures.values())
    if not (needed or compiled or _needing_xla(facts) or facts.clustering.acts_on(platform)):
        yield warning(
            SERVER,
            "A flag turns on XLA (TensorFlow's compiler), and the model does not use it",
            Basis.MODEL,
            cause="The flag only permits compilation. The model has no jit_compile function or XLA op, "
            "and auto-clustering is off.",
            fix="Remove the flag. Or, to use XLA, export with jit_compile=True or set "
            f"TF_XLA_FLAGS='--tf_xla_auto_jit=2{on_cpu}'.",
        )
