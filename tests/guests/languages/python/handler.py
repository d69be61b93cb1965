"""The conformance suite's handler: `../conformance.json` has its acts.

It also does the benchmark's stateless work, and its insert.
"""

import contextlib
import functools
import os
import random
import socket
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import berth
from berth import sql

INSERT = "insert into things values ($1, $2, $3, $4, $5, $6, $7)"
DELAY = timedelta(milliseconds=1500)
calls = 0


@berth.handler("conformance", ["t", "bench.order.placed"])
def handle(event: berth.Event) -> Any:
    global calls
    calls += 1
    if event.type == "t":
        return perform(event, **event.payload)
    order = event.payload
    if sum(line["quantity"] * line["cents"] for line in order["lines"]) != order["totalCents"]:
        raise berth.Reject("BAD_TOTAL")
    if work() == "insert":
        sql.execute(
            "insert into invoices (customer, sequence, cents) values ($1, $2, $3)",
            [order["customer"], order["sequence"], order["totalCents"]],
        )
    return None


@functools.cache
def work() -> str | None:
    return berth.config("work")


def perform(event: berth.Event, act: str = "", text: str = "", long: int = 0) -> object:
    match act:
        case "describe":
            print(event.id, event.type, event.version, event.occurred_at, event.attempt)
            optional = [event.key, event.correlation_id, event.tenant_id, berth.config("greeting")]
            print(*(it or "-" for it in optional))
            cause = berth.delivery.attribute("causation-id") or "-"
            print(text, long, berth.delivery.current().max_attempts, cause)
        case "retry":
            raise berth.Retry("MINE", text, after=DELAY)
        case "reject":
            raise berth.Reject("MINE", text)
        case "wait":
            raise berth.Wait("MINE", text, after=DELAY)
        case "error" | "crash":
            raise ValueError(text)
        case "sql":
            sql.execute(INSERT, [event.id, True, long, 0.5, text, b"\x00\xff", None])
            [row] = sql.query("select * from things where id = $1", [event.id])
            columns = ["flag", "number", "ratio", "words", "bytes", "missing"]
            print(sql.query(INSERT, ["copy", *(row[column] for column in columns)]).affected)
        case "read":
            sql.query(text)
        case "swallow":
            with contextlib.suppress(berth.Failure), passing_through():
                sql.query("insert into things (id) values ($1)", [text])
        case "emit":
            berth.emit("plain", {"text": text, "long": long})
            theirs = {"tenant-id": "theirs"}
            berth.schedule("full", text, DELAY, key="other", version=2, attributes=theirs)
        case "bytes":
            berth.emit("raw", bytes([0, 255]), attributes={"header.unit": text})
        case "fetch":
            url = berth.config("url") or ""
            response = berth.http.post(url, headers={"x-asked": "yes"}, body=text.encode())
            print(response.status, response.headers.get("x-answered", "-"), response.body.decode())
        case "sleep":
            time.sleep(long / 1000)
        case "spin":
            while True:
                pass
        case "recurse":
            perform(event, act)
        case "allocate":
            print(len([b"x" * (1 << 20) + bytes(index) for index in range(1024)]))
        case "return-failure":
            return berth.Reject("MINE")
        case "compare-cell":
            print(sql.query("select 'paid' as state")[0]["state"] == "paid")
        case "import-lazily":
            moment = datetime.strptime(text, "%d.%m.%Y %H:%M %z")
            print(moment.astimezone(ZoneInfo("Asia/Tokyo")).isoformat())
        case "random":
            print("random", random.random())
        case "escape":
            with contextlib.suppress(OSError):
                print("escaped", os.listdir("/"))
            with contextlib.suppress(OSError):
                print("escaped", socket.create_connection(("127.0.0.1", long)))
            print("environment", dict(os.environ))
        case _:
            print(f"{event.id} by python, call {calls}")
    return None


@contextlib.contextmanager
def passing_through() -> Iterator[None]:
    yield
