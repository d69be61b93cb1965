// The conformance suite's handler: `../conformance.json` has its acts. It also does the benchmark's
// stateless work.

import {
  type Event,
  Reject,
  Retry,
  Wait,
  config,
  delivery,
  emit,
  handler,
  schedule,
  sql,
} from "berth";

interface Script {
  act: string;
  text: string;
  long: number | bigint;
}

interface Order {
  lines: { quantity: number; cents: number }[];
  totalCents: number;
}

const INSERT = "insert into things values ($1, $2, $3, $4, $5, $6, $7)";
let calls = 0;

export default handler<Script & Order>({
  name: "conformance",
  subscriptions: ["t", "bench.order.placed"],
  handle(event) {
    calls += 1;
    if (event.type === "t") {
      return perform(event);
    }
    const { lines, totalCents } = event.payload;
    if (lines.reduce((total, line) => total + line.quantity * line.cents, 0) !== totalCents) {
      throw new Reject("BAD_TOTAL");
    }
  },
});

async function perform(event: Event<Script>): Promise<void> {
  const { act, text, long } = event.payload;
  switch (act) {
    case "describe": {
      console.log(
        `${event.id} ${event.type} ${event.version} ${event.occurredAt} ${event.attempt}`,
      );
      const optional = [event.key, event.correlationId, event.tenantId, config("greeting")];
      console.log(optional.map((it) => it ?? "-").join(" "));
      const cause = delivery.attribute("causation-id") ?? "-";
      return console.log(`${text} ${long} ${delivery.current().maxAttempts} ${cause}`);
    }
    case "retry":
      throw new Retry("MINE", text, { afterMs: 1500 });
    case "reject":
      throw new Reject("MINE", text);
    case "wait":
      throw new Wait("MINE", text, { afterMs: 1500 });
    case "error":
    case "crash":
      throw new Error(text);
    case "sql": {
      sql.execute(INSERT, [event.id, true, long, 0.5, text, Uint8Array.of(0, 255), null]);
      const [row] = sql.query("select * from things where id = $1", [event.id]).rows;
      const cells = [row.flag, row.number, row.ratio, row.words, row.bytes, row.missing];
      return console.log(sql.query(INSERT, ["copy", ...cells]).affected);
    }
    case "read":
      return void sql.query(text);
    case "swallow":
      try {
        sql.query("insert into things (id) values ($1)", [text]);
      } catch (error) {
        console.log((error as Retry).code);
      }
      return;
    case "emit":
      emit("plain", { text, long });
      schedule("full", text, 1500, {
        key: "other",
        version: 2,
        attributes: { "tenant-id": "theirs" },
      });
      return;
    case "bytes":
      return void emit("raw", new Uint8Array([0, 255]), { attributes: { "header.unit": text } });
    case "fetch": {
      const request = { method: "POST", headers: { "x-asked": "yes" }, body: text };
      const response = await fetch(config("url") ?? "", request);
      const answered = response.headers.get("x-answered") ?? "-";
      return console.log(`${response.status} ${answered} ${await response.text()}`);
    }
    case "sleep":
      return sleep(Number(long));
    case "spin":
      for (;;);
    case "recurse":
      return console.log(recurse(0));
    case "allocate":
      return console.log(
        Array.from({ length: 1024 }, () => new Uint8Array(1 << 20).fill(1)).length,
      );
    case "return-failure":
      return new Reject("MINE") as never;
    case "reject-in-for-each":
      return [text].forEach(async () => {
        await sleep(5);
        throw new Reject("MINE");
      });
    case "emit-unawaited":
      return void sleep(5).then(() => emit("plain", text));
    case "leave-timer":
      return void setTimeout(() => emit("plain", text), Number(long));
    case "race":
      return Promise.race([sleep(5), sleep(Number(long)).then(() => console.log("stray"))]);
    case "bind-undefined":
      return sql.execute("insert into things (id) values ($1)", [text]);
    case "random":
      return console.log(`random ${Math.random()}`);
    default:
      console.log(`${event.id} by typescript, call ${calls}`);
  }
}

function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

function recurse(depth: number): number {
  return depth < 0 ? 0 : recurse(depth + 1) + 1;
}
