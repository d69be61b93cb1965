/** The component's exports, around the handler's. */

// First, so that the handler and its libraries see its globals.
import { Native, abandon, finish, hasWork } from "./unfinished.ts";

import type * as wit from "berth:handler/types@0.1.0";

import { Event, type Handler } from "./event.ts";
import { Failure } from "./failure.ts";

/** The source's file and line for each line of the bundle. The build appends it. */
declare const BERTH_LINES: string;

interface Exports {
  name(): string;
  subscriptions(): string[];
  handle(envelope: wit.Envelope): void | PromiseLike<void>;
}

export function exportsOf(handler: Handler | undefined): Exports {
  if (typeof handler?.handle !== "function") {
    throw new TypeError("write `export default handler({ name, subscriptions, handle })`");
  }
  return {
    name: () => handler.name,
    subscriptions: () => handler.subscriptions,
    handle(envelope) {
      let returned: unknown;
      try {
        returned = handler.handle(new Event(envelope));
      } catch (error) {
        returned = Native.reject(error);
      }
      // Most calls end here, and pay for no promise.
      return returned === undefined && !hasWork() ? undefined : conclude(returned);
    },
  };
}

function conclude(returned: unknown): Promise<void> {
  const outcome = Native.resolve(returned).then((value) => {
    const isFailure = value instanceof Error || (value as Partial<wit.Failure>)?.kind;
    return isFailure ? Native.reject(value) : finish();
  });
  return outcome.finally(abandon).catch(fail);
}

function fail(error: unknown): never {
  const own = error instanceof Failure ? error : undefined;
  const delay = own?.afterMs;
  throw {
    kind: own?.kind ?? "retry",
    code: String(own?.code ?? "UNHANDLED"),
    message: describe(error, 0).toWellFormed(),
    retryAfterMs: delay === undefined ? delay : Math.min(Math.max(delay, 0), 2 ** 32 - 1),
  } satisfies wit.Failure;
}

/** Also one of the bindings', which are of another realm. */
function isError(value: unknown): value is Error {
  return value instanceof Error || Object.prototype.toString.call(value) === "[object Error]";
}

function describe(error: unknown, depth: number): string {
  if (!isError(error)) {
    return typeof error === "object" ? Object.entries(error ?? {}).join("; ") : String(error);
  }
  const places = BERTH_LINES.split("\n");
  const frames = [...(error.stack ?? "").matchAll(/^(.*?)@.*:(\d+):\d+$/gm)]
    .map(([, name, line]) => ({ name, place: places[Number(line) - 1] }))
    .filter(({ place }) => place)
    .map(({ name, place }) => `\n  at ${name || "<anonymous>"} (${place})`);
  const cause = error.cause && depth < 5 ? `\ncaused by ${describe(error.cause, depth + 1)}` : "";
  return `${error instanceof Failure ? error.message : String(error)}${frames.join("")}${cause}`;
}
