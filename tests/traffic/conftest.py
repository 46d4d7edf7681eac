from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from validator.core.deadline import Deadline
from validator.serving.rpc_client import GrpcClient


@pytest.fixture
def serve():
    """Starts a gRPC server whose Predict is `answer(request_bytes, context)`, and gives it as a Reachable."""
    servers = []

    def start(answer, *options):
        methods = {"Predict": grpc.unary_unary_rpc_method_handler(answer)}
        handler = grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", methods)
        options = [("grpc.max_receive_message_length", -1), *options]
        servers.append(server := grpc.server(ThreadPoolExecutor(64), handlers=[handler], options=options))
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return SimpleNamespace(
            grpc=GrpcClient("127.0.0.1", port),
            rest=None,
            deadline=Deadline(60),
            read_log=lambda: None,
            wait_for_exit=lambda _: None,
            stop=lambda: server.stop(None).wait(),
        )

    yield start
    for server in servers:
        server.stop(None)
