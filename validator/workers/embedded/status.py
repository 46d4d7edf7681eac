"""The status codes that TensorFlow and gRPC share, and the one exception that carries them."""

import enum


class Code(enum.IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class ServingError(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(f"{code.name}: {message}")
        self.code = code
        self.message = message


def invalid(message: str) -> ServingError:
    return ServingError(Code.INVALID_ARGUMENT, message)


def file_error(path: object, error: OSError) -> ServingError:
    """A failed file operation, in TensorFlow's words."""
    codes = {FileNotFoundError: Code.NOT_FOUND, PermissionError: Code.PERMISSION_DENIED}
    return ServingError(codes.get(type(error), Code.FAILED_PRECONDITION), f"{path}; {error.strerror}")
