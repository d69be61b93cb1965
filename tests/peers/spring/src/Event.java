package peer;

import java.util.List;

/** An envelope with its order, bound in one pass. The checks are those of berth's handler. */
record Event(String id, String type, Order payload) {
  record Line(long quantity, long cents) {}

  record Order(int customer, long sequence, String currency, List<Line> lines, long totalCents) {}

  Event checked() {
    long total = 0;
    for (Line line : payload.lines) {
      total += line.quantity * line.cents;
    }
    if (total != payload.totalCents
        || !payload.currency.equals("EUR")
        || !type.equals("bench.order.placed")) {
      throw new IllegalArgumentException("a bad order");
    }
    return this;
  }
}
