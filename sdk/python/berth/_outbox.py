"""Events that leave if and only if the current event's transaction commits."""

from datetime import timedelta
from typing import TypedDict, Unpack

from wit_world.imports import outbox

from ._failure import from_host, milliseconds, text
from ._json import dumps


class Options(TypedDict, total=False):
    key: str | None
    """By default the route's, or else the current event's."""
    version: int
    attributes: dict[str, str]
    """`tenant-id` and `correlation-id`, in place of the current event's."""


def emit(type: str, payload: object, **options: Unpack[Options]) -> str:
    """The payload is written as JSON, unless it is `bytes`. Returns the new event's id."""
    return from_host(outbox.emit, _draft(type, payload, **options))


def schedule(type: str, payload: object, delay: timedelta, **options: Unpack[Options]) -> str:
    """Like `emit`, but the event leaves after the delay."""
    draft = _draft(type, payload, **options)
    return from_host(outbox.schedule, draft, milliseconds(delay, bits=64))


def _draft(
    type: str,
    payload: object,
    key: str | None = None,
    version: int = 1,
    attributes: dict[str, str] | None = None,
) -> outbox.Draft:
    if not (isinstance(version, int) and 0 <= version < 1 << 32):
        raise ValueError(f"{version!r} is no version")
    return outbox.Draft(
        event_type=text(type),
        version=version,
        payload=payload if isinstance(payload, bytes) else dumps(payload).encode(),
        key=None if key is None else text(key),
        attributes=[(text(name), text(value)) for name, value in (attributes or {}).items()],
    )
