import type * as wit from "berth:handler/types@0.1.0";

export interface FailureOptions extends ErrorOptions {
  /** Replaces the delay before the next try. */
  afterMs?: number;
}

/** Any other error is retried, with the code `UNHANDLED`. */
export class Failure extends Error {
  readonly kind: wit.FailureKind;
  /** Goes into logs: up to 64 of `A-Za-z0-9_.:-`. The message is shown only where asked for. */
  readonly code: string;
  readonly afterMs: number | undefined;

  constructor(kind: wit.FailureKind, code: string, message = "", options: FailureOptions = {}) {
    super(message, options);
    this.kind = kind;
    this.code = code;
    this.afterMs = options.afterMs;
  }
}

/** Spends an attempt. */
export class Retry extends Failure {
  constructor(code: string, message?: string, options?: FailureOptions) {
    super("retry", code, message, options);
  }
}

/** Makes the event a dead letter at once. */
export class Reject extends Failure {
  constructor(code: string, message?: string, options?: ErrorOptions) {
    super("reject", code, message, options);
  }
}

/** For a dependency that is down: spends no attempt. */
export class Wait extends Failure {
  constructor(code: string, message?: string, options?: FailureOptions) {
    super("wait", code, message, options);
  }
}

/** The bindings hide the host's failure in a `payload`. */
export function fromHost<T>(call: () => T): T {
  try {
    return call();
  } catch (error) {
    const failure = (error as { payload?: wit.Failure }).payload;
    throw failure ? new Failure(failure.kind, failure.code, failure.message) : error;
  }
}
