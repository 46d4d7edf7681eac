"""Our own gRPC call, against grpcio's server."""

import os
import time
from contextlib import closing

import grpc

from validator.serving.reply import NO_CONNECTION


def test_messages_of_any_size_come_back_whole(serve):
    with closing(serve(lambda body, _: body[::-1]).grpc.sender()) as sender:
        for size in (0, 1, 16_379, 16_380, 16_384, 16_385, 65_535, 9 << 20, 3):
            body = os.urandom(size)
            assert sender.send(body) == body[::-1]


def test_an_error_keeps_its_code_and_its_words(serve):
    said = "50% of the queue is füll " * 100

    def answer(body, context):
        return body or context.abort(grpc.StatusCode.UNAVAILABLE, said)

    with closing(serve(answer).grpc.sender()) as sender:
        for _ in range(3):
            refusal = sender.send(b"")
            assert (refusal.status, refusal.error) == ("UNAVAILABLE", said)
            assert sender.send(b"next") == b"next"


def test_a_message_that_is_too_large_does_not_spoil_the_next(serve):
    server = serve(lambda body, _: body, ("grpc.max_send_message_length", 100))
    with closing(server.grpc.sender()) as sender:
        assert sender.send(bytes(1 << 20)).status == "RESOURCE_EXHAUSTED"
        assert sender.send(b"next") == b"next"


def test_no_request_is_lost_when_the_server_retires_connections(serve):
    peers = set()

    def answer(body, context):
        peers.add(context.peer())
        return body

    with closing(serve(answer, ("grpc.max_connection_age_ms", 50)).grpc.sender()) as sender:
        end = time.monotonic() + 30
        while len(peers) < 4:
            assert sender.send(b"hello") == b"hello" and time.monotonic() < end


def test_a_server_that_has_gone(serve):
    server = serve(lambda body, _: body)
    with closing(server.grpc.sender()) as sender:
        assert sender.send(b"hello") == b"hello"
        server.stop()
        assert sender.send(b"hello").status == NO_CONNECTION
