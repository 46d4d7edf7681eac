"""A recording of a real server, as the facts that a run against it would have gathered."""

import json
from dataclasses import replace

from google.protobuf import json_format

from validator.calls.served import ServedModel
from validator.calls.trial import Call, Exchange, Transport, Trial
from validator.core import protos
from validator.core.deployment import Deployment
from validator.core.findings import Platform, Subject
from validator.core.options import Options
from validator.core.tensors import from_proto
from validator.diagnosis.triage import Triage
from validator.features.facts import Facts, Models, PlatformChoice
from validator.image.command import ServerCommand
from validator.image.facts import ImageFacts, ServerFacts
from validator.inputs.request import Origin, Request
from validator.launch.record import LaunchRecord, Ports
from validator.runtimes.interface import Exit, ImageInfo
from validator.savedmodel.reader import read_model
from validator.serving import rest, rpc, usage
from validator.serving.reply import NO_CONNECTION, Address, Reply

SERVERS = CPU, OLDER, CUDA = "2.19.1", "2.15.1", "2.19.1-cuda"  # the sets of recordings
STOCK = ("--port=8500", "--rest_api_port=8501", "--model_name=model", "--model_base_path=/models/model")
PREDICT = "tensorflow_serving.apis.predict_pb2"


def load(recordings, name, server=CPU):
    return json.loads((recordings / server / f"{name}.json").read_text(encoding="utf-8"))


def load_all(recordings, server):
    names = sorted(path.stem for path in recordings.glob(f"{server}/*.json"))
    return {name: load(recordings, name, server) for name in names}


def server_facts(recordings, server=CPU):
    tag = server.removesuffix("-cuda")  # a build with CUDA has the version and the flags of its tag
    version, help_text = ("\n".join(load(recordings, name, tag)["stdout"]) for name in ("version", "help"))
    return ServerFacts(*usage.parse_versions(version), usage.parse_flags(help_text), 0)


def grpc_inputs(call):
    request = json_format.ParseDict(call["request"], protos.message(PREDICT, "PredictRequest")())
    return {name: from_proto(value) for name, value in request.inputs.items()}


def grpc_reply(call):
    if call["status"] != "OK":
        return Reply(
            NO_CONNECTION if call["status"] == "UNAVAILABLE" else call["status"], error=call["response"]
        )
    response = json_format.ParseDict(call["response"], protos.message(PREDICT, "PredictResponse")())
    return rpc.read_prediction(response.SerializeToString())


def rest_reply(call, signature):
    if call["status"] is None:
        return Reply(NO_CONNECTION)
    dtypes = {name: spec.dtype for name, spec in signature.outputs.items()}
    return rest.read_reply(
        call["status"], call["response"].encode(), lambda reply: rest.read_outputs(reply, dtypes)
    )


def facts_of(recordings, name, server=CPU):
    recorded = load(recordings, name, server)
    flags, env = tuple(recorded["flags"]), recorded["environment"]
    command = ServerCommand(flags=flags, program="tensorflow_model_server", before=STOCK, env=env)
    image = ImageFacts(ImageInfo("sha256:recorded"), command, server_facts(recordings, server))
    model = read_model(
        recordings / "models" / recorded["model"].partition("/")[0] / "1", frozenset({"serve"})
    )
    triage = Triage()
    for line in (*recorded["stderr"], *recorded["stdout"]):
        triage.feed(line)
    ready = (
        any(call["status"] not in (None, "UNAVAILABLE") for call in recorded["calls"])
        or recorded["ready_line_within_10s"]
    )
    ended = None if recorded["exit_code"] is None else Exit(recorded["exit_code"])
    run = LaunchRecord(ready, Ports(8500, 8501), ended, tuple(triage.entries()), has_rest=ready)
    if ready and (trial := _trial(recorded, model)):
        died = ended and trial.exchanges[0].first
        run = replace(run, trials=(trial,), fatal_call=died)
    return Facts(
        Deployment(flags=flags, env=env),
        Options(),
        Models((ServedModel("model", 1, model),)),
        image,
        PlatformChoice(Platform.CPU),
        run,
    )


def _trial(recorded, model):
    signature = model.signatures.get("serving_default")
    grpc = next((call for call in recorded["calls"] if call.get("grpc") == "Predict"), None)
    web = next((call for call in recorded["calls"] if call.get("rest", "").endswith(":predict")), None)
    if signature is None or web is None:
        return None
    request = Request(signature.name, grpc_inputs(grpc) if grpc else {}, Origin.INVENTED, "recorded")
    replies = {Transport.GRPC: grpc_reply(grpc)} if grpc else {}
    replies[Transport.REST] = rest_reply(web, signature)
    first, *others = (Call(how, request, reply) for how, reply in replies.items())
    exchange = Exchange(first, others[0] if others and first.reply.ok else None)
    return Trial(
        Subject("model", 1, signature.name), Address("model", 1), model, signature, (exchange,), finished=True
    )
