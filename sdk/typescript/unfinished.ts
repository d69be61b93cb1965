/**
 * Keeps what a handler starts within its event.
 *
 * The engine reports no unhandled rejection. So the build turns `async` functions into calls of
 * the global `Promise`, and this module replaces that with one that knows who waits for it.
 */

import { retire } from "berth:handler/instance@0.1.0";

export const Native = Promise;
const { setTimeout: nativeTimeout, setInterval: nativeInterval } = globalThis;
const { clearTimeout: nativeClear, fetch: nativeFetch } = globalThis;

/** Promises that nothing waits for, until they are fulfilled. */
const floating = new Set<Tracked<unknown>>();
const timers = new Set<number>();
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

  constructor(executor: Executor<T>) {
    super(executor);
    floating.add(this);
    // For the length of this call, `then` must make a native promise, or it would never end.
    Object.defineProperty(this, "constructor", { value: Native, configurable: true });
    void super.then(
      () => floating.delete(this),
      (reason: unknown) => (this.rejection = [reason]),
    );
    delete (this as { constructor?: unknown }).constructor;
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
    return super.then(fulfilled, rejected);
  }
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
    timers.add(timer);
    return timer;
  },
  setInterval(callback: TimerHandler, delay = 0, ...values: unknown[]): number {
    const timer = nativeInterval(() => guarded(callback, values), delay);
    timers.add(timer);
    return timer;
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
  return floating.size + timers.size + transfers + thrown.length > 0;
}

/**
 * Waits for the promises that the handler did not wait for, and rejects if one of them does.
 * A promise that no timer or request could settle is left.
 */
export function finish(): Promise<void> | undefined {
  if (!hasWork()) {
    return undefined;
  }
  return new Native((resolve, reject) => {
    const look = (): void => {
      const errors = [...thrown, ...[...floating].flatMap((promise) => promise.rejection ?? [])];
      if (errors.length > 0) {
        reject(errors[0]);
      } else if (floating.size > 0 && timers.size + transfers > 0) {
        nativeTimeout(look, 1);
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
  if (timers.size > 0) {
    console.warn("a timer was still set when `handle` ended, and is cancelled");
    timers.forEach((timer) => clear(timer));
  }
  // Nothing else can stop these.
  if (transfers > 0 || [...floating].some((promise) => !promise.rejection)) {
    retire();
  }
  floating.clear();
  thrown = [];
}
