use berth::{Event, Failure};
use serde::Deserialize;
use serde_json::json;

berth::handler!("{{handler}}", ["ordering.order.placed"], handle);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Order {
    order_id: String,
    cents: i64,
}

fn handle(event: Event) -> berth::Result {
    let Order { order_id, cents } = event.json()?;
    if cents <= 0 {
        return Err(Failure::reject("EMPTY_ORDER", format!("{order_id} costs nothing")));
    }
    berth::emit("{{context}}.order.accepted", &json!({ "orderId": order_id }))?;
    println!("accepted {order_id}");
    Ok(())
}
