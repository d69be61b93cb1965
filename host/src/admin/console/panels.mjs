// The figures, lists and tables.

import { age, badge, html, nothing, plural, sum, table, whole } from "./elements.mjs";

const MAX_ROWS = 100;

const code = (text) => html("code", {}, text);

export function toneOf({ state, stuck_count, stuck: records }) {
  if (["blocked", "down"].includes(state) || records.some((it) => it.state === "halted"))
    return "bad";
  return state === "ready" && stuck_count === 0 ? "good" : "wary";
}

export function figures({ contexts, outboxes }) {
  const total = (pick) => sum(contexts.map(pick));
  const reported = (pick) => total((it) => (it.state === "unknown" ? null : pick(it)));
  const rows = (pick) => sum(outboxes.map((it) => it.rows && pick(it.rows)));
  const longest = Math.max(0, ...contexts.map((it) => it.stuck[0]?.seconds ?? 0));
  const [stuckCount, deadCount] = [reported((it) => it.stuck_count), total((it) => it.dead)];
  const refused = rows((it) => it.failed + it.dead);
  const figure = (label, value, note, tone = "") =>
    html(
      "section",
      { class: `figure ${tone}` },
      html("h2", {}, label),
      html("strong", {}, whole(value)),
      html("small", {}, note),
    );
  return [
    figure(
      "Throughput",
      reported((it) => it.per_second),
      "records a second",
    ),
    figure(
      "Lag",
      total((it) => it.lag),
      "records not committed",
    ),
    figure(
      "Stuck",
      stuckCount,
      stuckCount > 0 ? `the longest for ${age(longest)}` : "records",
      stuckCount > 0 ? "wary" : "",
    ),
    figure("Dead letters", deadCount, "not replayed", deadCount > 0 ? "bad" : ""),
    figure(
      "Outbox",
      rows((it) => it.pending),
      `${outboxes.some((it) => it.is_capped) ? "or more " : ""}pending · ${whole(refused)} failed or dead`,
      refused > 0 ? "bad" : "",
    ),
  ];
}

export function problems(all) {
  const remedy = ({ command, advice }) => html("li", {}, command !== null && code(command), advice);
  return all
    .slice(0, MAX_ROWS)
    .map(({ kind, context, summary, remedies }) =>
      html(
        "article",
        {},
        badge(["paused", "dependency"].includes(kind) ? "wary" : "bad", kind),
        html("p", {}, context !== null && html("b", {}, `${context}: `), summary),
        html("ul", {}, remedies.map(remedy)),
      ),
    );
}

export function stuck(contexts) {
  const records = contexts.flatMap(({ name, stuck: listed }) =>
    listed.map((record) => ({ name, ...record })),
  );
  if (records.length === 0) return nothing("Nothing is retrying, waiting, held or halted.");
  const rows = records
    .toSorted((a, b) => b.seconds - a.seconds)
    .slice(0, MAX_ROWS)
    .map((it) => [
      it.name,
      code(`${it.topic}/${it.partition}/${it.offset}`),
      [
        badge(["retrying", "waiting"].includes(it.state) ? "wary" : "bad", it.state),
        it.window_is_full && html("small", {}, " window full"),
      ],
      code(it.code),
      it.handler,
      it.attempt,
      age(it.seconds),
      it.host,
    ]);
  const more = sum(contexts.map((it) => it.stuck_count)) - rows.length;
  return [
    table(
      ["Context", "Topic/partition/offset", "State", "Code", "Handler", "Attempt", "For", "Host"],
      rows,
    ),
    more > 0 && nothing(`And ${whole(more)} more.`),
  ];
}

export function dead(contexts) {
  const counts = contexts.flatMap(({ name, dead: all, dead_codes }) => {
    const rest = (all ?? 0) - sum(Object.values(dead_codes));
    const codes = [
      ...Object.entries(dead_codes),
      ...(rest > 0 ? [["other, or not read yet", rest]] : []),
    ];
    return codes.map(([label, count]) => ({ name, label, count }));
  });
  if (counts.length === 0)
    return nothing(contexts.some((it) => it.dead === null) ? "Unknown." : "None.");
  counts.sort((a, b) => b.count - a.count);
  const bar = ({ name, label, count }) =>
    html(
      "li",
      {},
      code(label),
      html("small", {}, name),
      html("b", {}, whole(count)),
      html("progress", { value: count, max: counts[0].count }),
    );
  return html("ul", { class: "bars" }, counts.slice(0, MAX_ROWS).map(bar));
}

export function plugins(contexts) {
  const version = ([digest, runners]) =>
    html(
      "div",
      { title: [digest, ...runners].join("\n") },
      code(digest.slice(7, 19)),
      html("small", {}, ` on ${plural(runners.length, "host")}`),
    );
  const rows = contexts.flatMap((context) =>
    context.handlers.map(({ name, types, digests, load_error }) => [
      [
        html("small", {}, `${context.name}/`),
        name,
        load_error !== null && html("p", { class: "error" }, load_error),
      ],
      html("div", { class: "types" }, types.join(", ")),
      Object.keys(digests).length > 0
        ? Object.entries(digests).map(version)
        : badge("bad", "not running"),
    ]),
  );
  return rows.length > 0 ? table(["Handler", "Types", "Version"], rows) : nothing("None.");
}

export function hosts(all) {
  const state = ({ silent_seconds, kafka_fault }) => {
    if (silent_seconds !== null) return badge("bad", `silent for ${age(silent_seconds)}`);
    return kafka_fault === null ? badge("good", "running") : badge("bad", "no Kafka");
  };
  return table(
    ["Host", "Version", "Up", "State"],
    all.map((it) => [it.name, it.version, age(it.up_seconds), state(it)]),
  );
}
