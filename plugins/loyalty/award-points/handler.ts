// Gives a point for each euro that is paid, and tells when a customer reaches gold.

import { Reject, emit, handler, sql } from "berth";
import * as z from "zod";

const GOLD = 100;
const Payment = z.object({ customer: z.string().min(1), cents: z.int().positive() });

export default handler({
  name: "award-points",
  subscriptions: ["ordering.order.paid"],
  handle(event) {
    const payment = Payment.safeParse(event.payload);
    if (!payment.success) {
      throw new Reject("BAD_PAYLOAD", z.prettifyError(payment.error));
    }
    const { customer, cents } = payment.data;
    const earned = Math.floor(cents / 100);
    const [{ points }] = sql.query<{ points: number }>(
      `insert into points values ($1, $2) on conflict (customer)
       do update set points = points.points + excluded.points returning points`,
      [customer, earned],
    ).rows;
    if (points >= GOLD && points - earned < GOLD) {
      emit("loyalty.gold.reached", { customer, points }, { key: customer });
    }
  },
});
