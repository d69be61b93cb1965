"""The context's database, inside the current event's transaction. Parameters are `$1`, `$2`, ...

Dates, times, `Decimal` and `UUID` go as text, and a `dict` or a `list` as JSON text.
"""

from collections.abc import Sequence
from typing import Any

from wit_world.imports import sql

from ._failure import from_host, text
from ._json import as_text, dumps


class Rows(list[dict[str, Any]]):
    affected: int
    """How many rows the statement changed."""


def execute(statement: str, params: Sequence[object] = ()) -> None:
    """Queues a statement without waiting for it. If it fails, the event fails."""
    from_host(sql.execute, text(statement), _values(params))


def query(statement: str, params: Sequence[object] = ()) -> Rows:
    """Runs a statement after every queued one, and waits for its result."""
    answer = from_host(sql.query, text(statement), _values(params))
    if len(set(answer.columns)) < len(answer.columns):
        raise ValueError(f"two columns have one name, so one needs `as`: {answer.columns}")
    rows = Rows(
        {name: getattr(cell, "value", None) for name, cell in zip(answer.columns, row, strict=True)}
        for row in answer.values
    )
    rows.affected = answer.affected
    return rows


def _values(params: Sequence[object]) -> list[sql.Value]:
    if not isinstance(params, list | tuple):
        raise TypeError("parameters are a list, even if there is one")
    return [_value(param) for param in params]


def _value(param: object) -> sql.Value:
    match param:
        case None:
            return sql.Value_Null()
        case bool():
            return sql.Value_Boolean(param)
        case int():
            # Past a bigint, as text: a numeric column takes it, and any other refuses it.
            fits = -(1 << 63) <= param < 1 << 63
            return sql.Value_Integer(param) if fits else sql.Value_Text(str(param))
        case float():
            return sql.Value_Real(param)
        case str():
            return sql.Value_Text(text(param))
        case bytes() | bytearray():
            return sql.Value_Blob(bytes(param))
        case _:
            return sql.Value_Text(text(as_text(param) or dumps(param)))
