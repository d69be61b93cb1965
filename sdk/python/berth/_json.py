import dataclasses
import json
from datetime import date, time
from decimal import Decimal
from uuid import UUID


def dumps(value: object) -> str:
    return json.dumps(
        value, default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":")
    )


def as_text(value: object) -> str | None:
    """For the types that travel as text, in JSON and SQL alike."""
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal | UUID) else None


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if (text := as_text(value)) is None:
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return text
