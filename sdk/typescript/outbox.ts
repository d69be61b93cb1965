/** Events that leave if and only if the current event's transaction commits. */

import * as outbox from "berth:handler/outbox@0.1.0";

import { fromHost } from "./failure.ts";
import { stringify } from "./json.ts";

const encoder = new TextEncoder();

export interface EmitOptions {
  /** By default the route's, or else the current event's. */
  key?: string;
  /** 1 by default. */
  version?: number;
  /** `tenant-id` and `correlation-id`, in place of the current event's. */
  attributes?: Record<string, string>;
}

/** The payload is written as JSON, unless it is a `Uint8Array`. Returns the new event's id. */
export function emit(type: string, payload: unknown, options: EmitOptions = {}): string {
  return fromHost(() => outbox.emit(draft(type, payload, options)));
}

/** Like `emit`, but the event leaves after the delay. */
export function schedule(
  type: string,
  payload: unknown,
  delayMs: number,
  options: EmitOptions = {},
): string {
  const delay = BigInt(Math.min(Math.max(Math.ceil(delayMs), 0), Number.MAX_SAFE_INTEGER));
  return fromHost(() => outbox.schedule(draft(type, payload, options), delay));
}

function draft(eventType: string, payload: unknown, options: EmitOptions): outbox.Draft {
  const { key, version = 1, attributes = {} } = options;
  if (version !== version >>> 0) {
    throw new RangeError(`${version} is no version`);
  }
  return {
    eventType,
    version,
    payload: payload instanceof Uint8Array ? payload : encoder.encode(stringify(payload)),
    key,
    attributes: Object.entries(attributes),
  };
}
