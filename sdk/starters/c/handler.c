#include <stdio.h>

#include "berth.h"

BERTH_HANDLER("{{handler}}", "ordering.order.placed");

int berth_handle(const berth_event *event) {
  const char *order_id = berth_as_text(berth_field(event->payload, "orderId"));
  int64_t cents = 0;
  if (!order_id || !berth_as_integer(berth_field(event->payload, "cents"), &cents)) {
    return berth_reject("BAD_PAYLOAD", "an order has an orderId and cents");
  }
  if (cents <= 0) {
    return berth_reject("EMPTY_ORDER", "%s costs nothing", order_id);
  }
  berth_emit(.type = "{{context}}.order.accepted",
             .payload = berth_format("{\"orderId\": %s}", berth_quote(order_id)));
  printf("accepted %s\n", order_id);
  return 0;
}
