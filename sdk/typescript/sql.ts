/** The context's database, inside the current event's transaction. Parameters are `$1`, `$2`, ... */

import * as sql from "berth:handler/sql@0.1.0";

import { fromHost } from "./failure.ts";
import { stringify } from "./json.ts";

/** An integer is a `bigint` only where a `number` cannot hold it. */
export type Cell = null | boolean | number | bigint | string | Uint8Array;
/** A `Date` goes as RFC 3339 text, and any other object or array as JSON text. */
export type Param = Cell | object;

export interface Result<Row> {
  rows: Row[];
  /** How many rows the statement changed. */
  affected: number;
}

/** Queues a statement without waiting for it. If it fails, the event fails. */
export function execute(statement: string, params: Param[] = []): void {
  fromHost(() => sql.execute(statement, params.map(toValue)));
}

/** Runs a statement after every queued one, and waits for its result. */
export function query<Row = Record<string, Cell>>(
  statement: string,
  params: Param[] = [],
): Result<Row> {
  const { columns, values, affected } = fromHost(() => sql.query(statement, params.map(toValue)));
  if (new Set(columns).size < columns.length) {
    throw new TypeError(`two columns have one name, so one needs \`as\`: ${columns.join(", ")}`);
  }
  const named = (row: sql.Value[]): Row =>
    Object.fromEntries(row.map((value, index) => [columns[index], toCell(value)])) as Row;
  return { rows: values.map(named), affected: Number(affected) };
}

function toValue(param: Param, index: number): sql.Value {
  switch (typeof param) {
    case "boolean":
      return { tag: "boolean", val: param };
    case "string":
      return { tag: "text", val: param };
    case "bigint":
      // Past a bigint, as text: a numeric column takes it, and any other refuses it.
      return BigInt.asIntN(64, param) === param
        ? { tag: "integer", val: param }
        : { tag: "text", val: String(param) };
    case "number":
      if (Number.isNaN(param)) {
        break;
      }
      return Number.isSafeInteger(param)
        ? { tag: "integer", val: BigInt(param) }
        : { tag: "real", val: param };
    case "object":
      if (param === null) {
        return { tag: "null" };
      }
      return param instanceof Uint8Array
        ? { tag: "blob", val: param }
        : { tag: "text", val: param instanceof Date ? param.toISOString() : stringify(param) };
  }
  // Usually a field that the payload lacks, which must not turn into NULL.
  throw new TypeError(`$${index + 1} is ${String(param)}; write null for NULL`);
}

function toCell(value: sql.Value): Cell {
  if (value.tag === "integer" && Number.isSafeInteger(Number(value.val))) {
    return Number(value.val);
  }
  if (value.tag === "blob") {
    // As in `Event.bytes`.
    return new Uint8Array(value.val);
  }
  return value.tag === "null" ? null : value.val;
}
