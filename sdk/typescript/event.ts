import type { Envelope } from "berth:handler/types@0.1.0";

import { Reject } from "./failure.ts";
import { parse } from "./json.ts";

export interface Handler<Payload = unknown> {
  /** Unique in its context, and the same in every version. */
  name: string;
  subscriptions: string[];
  /** Fails by throwing. */
  handle(event: Event<Payload>): void | Promise<void>;
}

/** `Payload` is what you expect. Nothing checks it at run time. */
export function handler<Payload = unknown>(definition: Handler<Payload>): Handler<Payload> {
  return definition;
}

// `declare` spares each field a first store, of `undefined`.
export class Event<Payload = unknown> {
  declare readonly id: string;
  declare readonly type: string;
  declare readonly version: number;
  /** RFC 3339, as the publisher wrote it. */
  declare readonly occurredAt: string;
  declare readonly key: string | undefined;
  declare readonly correlationId: string | undefined;
  declare readonly tenantId: string | undefined;
  /** 1 on the first try. */
  declare readonly attempt: number;
  #bytes: Uint8Array;
  #payload: Payload | undefined;

  constructor(envelope: Envelope) {
    this.id = envelope.id;
    this.type = envelope.eventType;
    this.version = envelope.version;
    this.occurredAt = envelope.occurredAt;
    this.key = envelope.key;
    this.correlationId = envelope.correlationId;
    this.tenantId = envelope.tenantId;
    this.attempt = envelope.attempt;
    this.#bytes = envelope.payload;
  }

  /** The payload as the publisher wrote it. */
  get bytes(): Uint8Array {
    // The bindings' arrays are of another realm, and fail `instanceof`.
    if (!(this.#bytes instanceof Uint8Array)) {
      this.#bytes = new Uint8Array(this.#bytes);
    }
    return this.#bytes;
  }

  /** Parsed JSON, or null for none. A whole number that a `number` cannot hold is a `bigint`. */
  get payload(): Payload {
    try {
      return (this.#payload ??= parse(this.#bytes) as Payload);
    } catch (error) {
      throw new Reject("BAD_PAYLOAD", String(error));
    }
  }
}
