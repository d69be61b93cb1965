"""Requests to the origins that the context lists."""

import json
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict, Unpack

from wit_world.imports import http

from ._failure import from_host, milliseconds, text
from ._json import dumps


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Options(TypedDict, total=False):
    headers: dict[str, str]
    body: bytes
    json: object
    timeout: timedelta


def get(url: str, **options: Unpack[Options]) -> Response:
    return request("GET", url, **options)


def post(url: str, **options: Unpack[Options]) -> Response:
    return request("POST", url, **options)


def request(
    method: str,
    url: str,
    *,
    headers: dict[str, str] | None = None,
    body: bytes = b"",
    json: object = None,
    timeout: timedelta | None = None,
) -> Response:
    """Any status is a response."""
    fields = {text(name).lower(): text(value) for name, value in (headers or {}).items()}
    if json is not None:
        body = dumps(json).encode()
        fields.setdefault("content-type", "application/json")
    timeout_ms = None if timeout is None else milliseconds(timeout, bits=32)
    body = bytes(memoryview(body))
    outgoing = http.Request(text(method), text(url), list(fields.items()), body, timeout_ms)
    response = from_host(http.send, outgoing)
    return Response(response.status, dict(response.headers), response.body)
