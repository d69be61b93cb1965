"""Adds each payment to its country's total for the day, by the shop's own clock."""

from datetime import datetime
from zoneinfo import ZoneInfo

import berth


@berth.handler("count-sales", ["ordering.order.paid"])
def handle(event: berth.Event) -> None:
    zone = ZoneInfo(berth.config("time_zone") or "UTC")
    day = datetime.fromisoformat(event.occurred_at).astimezone(zone).date()
    match event.payload:
        case {"country": str(country), "cents": int(cents)}:
            berth.sql.execute(
                """insert into sales values ($1, $2, $3) on conflict (day, country)
                   do update set cents = sales.cents + excluded.cents""",
                [day, country, cents],
            )
        case _:
            raise berth.Reject("BAD_PAYLOAD", "a payment has a country and cents")
