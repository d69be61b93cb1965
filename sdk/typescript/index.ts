/** Write a berth handler in TypeScript: `export default handler({ name, subscriptions, handle })`. */

import { get } from "berth:handler/config@0.1.0";

export * as delivery from "berth:handler/delivery@0.1.0";
export { type Event, type Handler, handler } from "./event.ts";
export { Failure, Reject, Retry, Wait } from "./failure.ts";
export { type EmitOptions, emit, schedule } from "./outbox.ts";
export * as sql from "./sql.ts";

/** A value of the context's `config` table. */
export function config(name: string): string | undefined {
  return get(name);
}
