// Takes each line of an order out of the free stock, or reports that the item is short.

#include "berth.h"

BERTH_HANDLER("reserve-stock", "ordering.order.placed");

int berth_handle(const berth_event *event) {
  berth_json lines = berth_field(event->payload, "lines");
  if (!lines.start) {
    return berth_reject("BAD_PAYLOAD", "an order has lines");
  }
  for (berth_json line = {}; berth_next(lines, &line);) {
    const char *item = berth_as_text(berth_field(line, "item"));
    int64_t quantity = 0;
    if (!item || !berth_as_integer(berth_field(line, "quantity"), &quantity) || quantity < 1) {
      // What earlier lines reserved is rolled back.
      return berth_reject("BAD_PAYLOAD", "a line has an item and a quantity");
    }
    berth_rows reserved = berth_query(
        "update stock set free = free - $1 where item = $2 and free >= $1", quantity, item);
    if (reserved.affected == 0) {
      berth_emit(.type = "warehouse.item.short",
                 .payload = berth_format("{\"orderId\": %s, \"item\": %s}", berth_quote(event->key),
                                         berth_quote(item)));
    }
  }
  return 0;
}
