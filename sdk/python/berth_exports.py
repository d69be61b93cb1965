"""The component's exports, around `handler.py`. The top level runs once, at build time."""

import importlib
import random
import traceback
from collections.abc import Callable

import wit_world
from componentize_py_types import Err
from wit_world.imports import types

import berth_archive
from berth._event import Event, declared
from berth._failure import Failure

berth_archive.install()
importlib.import_module("handler")
if len(declared) != 1:
    raise TypeError("handler.py needs one function under `@berth.handler(name, subscriptions)`")
NAME, SUBSCRIPTIONS = declared[0][:2]
HANDLE: Callable[[Event], object] = declared[0].handle
is_seeded = False


class WitWorld(wit_world.WitWorld):
    def name(self) -> str:
        return NAME

    def subscriptions(self) -> list[str]:
        return SUBSCRIPTIONS

    def handle(self, event: types.Envelope) -> None:
        global is_seeded
        if not is_seeded:
            # Every instance starts from the same snapshot.
            random.seed()
            is_seeded = True
        try:
            returned = HANDLE(Event(event))
            if isinstance(returned, BaseException):
                raise returned
            if returned is not None:
                raise TypeError(f"a handler returns nothing, and fails by raising: {returned!r}")
        except BaseException as error:  # noqa: BLE001
            raise Err(_failure(error)) from None


def _failure(error: BaseException) -> types.Failure:
    frames = error.__traceback__ and error.__traceback__.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    message = "".join(lines).rstrip().encode(errors="replace").decode()
    if isinstance(error, Failure):
        return types.Failure(error.kind, str(error.code), message, error.after_ms)
    return types.Failure(types.FailureKind.RETRY, "UNHANDLED", message, None)
