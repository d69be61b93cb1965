from collections.abc import Callable
from datetime import timedelta
from typing import ClassVar

from componentize_py_types import Err
from wit_world.imports.types import FailureKind


class Failure(Exception):
    """Any other exception is retried, with the code `UNHANDLED`.

    The code goes into logs: up to 64 of `A-Za-z0-9_.:-`. The message is shown only where asked
    for. `after` replaces the delay before the next try.
    """

    kind: ClassVar[FailureKind] = FailureKind.RETRY

    def __init__(self, code: str, message: str = "", *, after: timedelta | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.after_ms = None if after is None else milliseconds(after, bits=32)


class Retry(Failure):
    """Spends an attempt."""


class Reject(Failure):
    """Makes the event a dead letter at once."""

    kind = FailureKind.REJECT


class Wait(Failure):
    """For a dependency that is down: spends no attempt."""

    kind = FailureKind.WAIT


def milliseconds(time: timedelta, bits: int) -> int:
    return min(max(time // timedelta(milliseconds=1), 0), (1 << bits) - 1)


def text(value: str) -> str:
    """The bindings trap, with no traceback, on anything but text that UTF-8 can hold."""
    if not isinstance(value, str):
        raise TypeError(f"expected text, not {value!r}")
    if not value.isascii():
        value.encode()
    return value


def from_host[**P, T](call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """The bindings' `Err` is frozen, and so cannot pass through a context manager."""
    try:
        return call(*args, **kwargs)
    except Err as error:
        raise Retry(error.value.code, error.value.message) from None
