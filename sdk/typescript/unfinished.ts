/**
 * Keeps what a handler starts within its event.
 *
 * The engine reports no unhandled rejection. So the build turns `async` functions into calls of
 * the global `Promise`, and this module replaces that with one that knows who waits for it.
 */

import { retire } from "berth:handler/instance@0.1.0";

import { Retry } from "./failure.ts";

/** How long an event waits for a timer that no promise depends on. */
const GRACE_MS = 1000;

export const Native = Promise;
const { setTimeout: nativeTimeout, setInterval: nativeInterval } = globalThis;
const { clearTimeout: nativeClear, fetch: nativeFetch } = globalThis;

/** Promises that nothing waits for, until they are fulfilled. */
const floating = new Set<Tracked<unknown>>();
/** When each is due. */
const timers = new Map<number, number>();
/** Every timer that this event has set, in order. */
let everSet: number[] = [];
/** Those of promises that ran in a race: nothing is lost if they never fire. */
const optional = new Set<number>();
/** Requests and reads of bodies that are under way. */
let transfers = 0;
/** What a timer's callback threw, if one did. */
let thrown: unknown[] = [];

type Executor<T> = (
  resolve: (value: T | PromiseLike<T>) => void,
  reject: (reason?: unknown) => void,
) => void;

class Tracked<T> extends Native<T> {
  rejection: [unknown] | undefined;
  /** Those that its executor set. */
  ownTimers: number[];

  constructor(executor: Executor<T>) {
    const first = everSet.length;
    super(executor);
    this.ownTimers = everSet.slice(first);
    floating.add(this);
    void this.observe(
      () => floating.delete(this),
      (reason) => (this.rejection = [reason]),
    );
  }

  /** A `then` that makes a native promise, which nothing tracks. */
  observe<A>(fulfilled: (value: T) => A, rejected?: (reason: unknown) => A): Promise<A> {
    Object.defineProperty(this, "constructor", { value: Native, configurable: true });
    const next = super.then(fulfilled, rejected);
    delete (this as { constructor?: unknown }).constructor;
    return next;
  }

  static override race(entrants: Iterable<unknown>): Promise<never> {
    return Tracked.resolve(Native.race([...entrants].map(enter))) as Promise<never>;
  }

  static override any(entrants: Iterable<unknown>): Promise<never> {
    return Tracked.resolve(Native.any([...entrants].map(enter))) as Promise<never>;
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    return this === Tracked ? value instanceof Native : super[Symbol.hasInstance](value);
  }

  // oxlint-disable-next-line no-thenable
  override then<A = T, B = never>(
    fulfilled?: ((value: T) => A | PromiseLike<A>) | null,
    rejected?: ((reason: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    floating.delete(this);
    return Object.assign(super.then(fulfilled, rejected), { ownTimers: this.ownTimers });
  }
}

/** The loser of a race is given up on purpose. */
function enter(entrant: unknown): unknown {
  if (!(entrant instanceof Native && "observe" in entrant)) {
    return entrant;
  }
  const tracked = entrant as Tracked<unknown>;
  floating.delete(tracked);
  tracked.ownTimers.forEach((timer) => optional.add(timer));
  return tracked.observe((value) => value);
}

function note(timer: number, due: number): number {
  timers.set(timer, due);
  everSet.push(timer);
  return timer;
}

function guarded(callback: TimerHandler, values: unknown[]): void {
  try {
    (callback as (...values: unknown[]) => void)(...values);
  } catch (error) {
    thrown.push(error);
  }
}

function transfer<T>(native: Promise<T>): Promise<T> {
  transfers += 1;
  return new Tracked((resolve, reject) => {
    native.finally(() => (transfers -= 1)).then(resolve, reject);
  });
}

function clear(timer?: number): void {
  if (timer !== undefined && timers.delete(timer)) {
    nativeClear(timer);
  }
}

Object.assign(globalThis, {
  Promise: Tracked,
  clearTimeout: clear,
  clearInterval: clear,
  fetch: (...request: Parameters<typeof fetch>) => transfer(nativeFetch(...request)),
  setTimeout(callback: TimerHandler, delay = 0, ...values: unknown[]): number {
    const timer = nativeTimeout(() => timers.delete(timer) && guarded(callback, values), delay);
    return note(timer, Date.now() + delay);
  },
  setInterval(callback: TimerHandler, delay = 0, ...values: unknown[]): number {
    return note(
      nativeInterval(() => guarded(callback, values), delay),
      Infinity,
    );
  },
});

for (const method of ["arrayBuffer", "blob", "formData", "json", "text"] as const) {
  const read: (this: Response) => Promise<unknown> = Response.prototype[method];
  Object.assign(Response.prototype, {
    [method](this: Response): Promise<unknown> {
      return transfer(read.call(this));
    },
  });
}

/** Whether `finish` has anything to do. */
export function hasWork(): boolean {
  return floating.size + everSet.length + transfers + thrown.length > 0;
}

/**
 * Waits for the promises that the handler did not wait for, and rejects if one of them does.
 * A promise that no timer or request could settle is left. A timer runs, or fails the event.
 */
export function finish(): Promise<void> | undefined {
  if (!hasWork()) {
    return undefined;
  }
  const deadline = Date.now() + GRACE_MS;
  return new Native((resolve, reject) => {
    const look = (): void => {
      const errors = [...thrown, ...[...floating].flatMap((promise) => promise.rejection ?? [])];
      const dues = [...timers].filter(([timer]) => !optional.has(timer)).map(([, due]) => due);
      if (errors.length > 0) {
        reject(errors[0]);
      } else if (
        (floating.size > 0 && dues.length + transfers > 0) ||
        dues.some((due) => due <= deadline)
      ) {
        nativeTimeout(look, 1);
      } else if (dues.length > 0) {
        reject(
          new Retry(
            "UNFINISHED",
            "a timer was still set when `handle` ended: await it or clear it",
          ),
        );
      } else {
        resolve();
      }
    };
    // A timer runs only when no promise has anything left to do.
    nativeTimeout(look, 0);
  });
}

/** After this, nothing of the current event runs again. */
export function abandon(): void {
  timers.forEach((_due, timer) => clear(timer));
  // Nothing else can stop these.
  if (transfers > 0 || [...floating].some((promise) => !promise.rejection)) {
    retire();
  }
  floating.clear();
  optional.clear();
  everSet = [];
  thrown = [];
}
