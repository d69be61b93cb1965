import inspect
import json
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from wit_world.imports.types import Envelope

from ._failure import Reject


class Event:
    def __init__(self, envelope: Envelope) -> None:
        self.id: str = envelope.id
        self.type: str = envelope.event_type
        self.version: int = envelope.version
        self.occurred_at: str = envelope.occurred_at
        """RFC 3339, as the publisher wrote it."""
        self.key: str | None = envelope.key
        self.correlation_id: str | None = envelope.correlation_id
        self.tenant_id: str | None = envelope.tenant_id
        self.attempt: int = envelope.attempt
        """1 on the first try."""
        self.bytes: bytes = envelope.payload
        """The payload as the publisher wrote it."""

    @cached_property
    def payload(self) -> Any:
        """Parsed JSON, or None if the event has no payload."""
        try:
            return json.loads(self.bytes.decode() or "null")
        except ValueError as error:
            raise Reject("BAD_PAYLOAD", str(error)) from None


Handle = Callable[[Event], None]


class Handler(NamedTuple):
    name: str
    subscriptions: list[str]
    handle: Handle


declared: list[Handler] = []


def handler(name: str, subscriptions: list[str]) -> Callable[[Handle], Handle]:
    """Makes a function the component's handler. It fails by raising."""
    if isinstance(subscriptions, str):
        raise TypeError("`subscriptions` is a list of event types")

    def declare(handle: Handle) -> Handle:
        if inspect.iscoroutinefunction(handle):
            raise TypeError("a handler is a plain function: there is no event loop")
        declared.append(Handler(name, list(subscriptions), handle))
        return handle

    return declare
