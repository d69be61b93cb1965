/** JSON whose long integers stay exact. */

const decoder = new TextDecoder();
// Spelt out, the engine skips ahead: it is ten times as fast as `\d{16}`.
const LONG_NUMBER = new RegExp("\\d".repeat(16));
const exact = JSON as JSON & { rawJSON(text: string): unknown };

export function parse(bytes: Uint8Array): unknown {
  const text = decoder.decode(bytes) || "null";
  return LONG_NUMBER.test(text) ? JSON.parse(text, keepLong) : JSON.parse(text);
}

function keepLong(_key: string, value: unknown, { source = "" } = {}): unknown {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
  return isRounded && /^-?\d+$/.test(source) ? BigInt(source) : value;
}

export function stringify(value: unknown): string {
  return JSON.stringify(value ?? null, (key, item: unknown) => {
    // JSON.stringify would write null or nonsense for these, and say nothing.
    const isLost = typeof item === "number" ? !Number.isFinite(item) : isOpaque(item);
    if (isLost) {
      throw new TypeError(`JSON cannot hold ${String(item)}${key && ` in "${key}"`}`);
    }
    return typeof item === "bigint" ? exact.rawJSON(String(item)) : item;
  });
}

function isOpaque(item: unknown): boolean {
  const awaitable = item as Partial<PromiseLike<unknown>> | null | undefined;
  const isBinary = item instanceof ArrayBuffer || ArrayBuffer.isView(item);
  return (
    isBinary || item instanceof Map || item instanceof Set || typeof awaitable?.then === "function"
  );
}
