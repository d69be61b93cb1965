import berth


@berth.handler("{{handler}}", ["ordering.order.placed"])
def handle(event: berth.Event) -> None:
    order_id, cents = event.payload["orderId"], event.payload["cents"]
    if cents <= 0:
        raise berth.Reject("EMPTY_ORDER", f"{order_id} costs nothing")
    berth.emit("{{context}}.order.accepted", {"orderId": order_id})
    print(f"accepted {order_id}")
