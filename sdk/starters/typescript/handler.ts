import { Reject, emit, handler } from "berth";

interface Order {
  orderId: string;
  cents: number;
}

export default handler<Order>({
  name: "{{handler}}",
  subscriptions: ["ordering.order.placed"],
  handle(event) {
    const { orderId, cents } = event.payload;
    if (cents <= 0) {
      throw new Reject("EMPTY_ORDER", `${orderId} costs nothing`);
    }
    emit("{{context}}.order.accepted", { orderId });
    console.log(`accepted ${orderId}`);
  },
});
