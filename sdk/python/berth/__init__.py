"""Write a berth handler in Python: a function under `@berth.handler(name, subscriptions)`."""

from wit_world.imports import config as _config
from wit_world.imports import delivery

from . import http, sql
from ._event import Event, handler
from ._failure import Failure, Reject, Retry, Wait
from ._outbox import emit, schedule

__all__ = [
    "Event",
    "Failure",
    "Reject",
    "Retry",
    "Wait",
    "config",
    "delivery",
    "emit",
    "handler",
    "http",
    "schedule",
    "sql",
]


def config(name: str) -> str | None:
    """A value of the context's `config` table."""
    return _config.get(name)
