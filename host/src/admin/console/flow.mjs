// The picture: topics on the left, contexts in the middle, and the types that they emit on the right.

import { nothing, short, svg } from "./elements.mjs";
import { toneOf } from "./panels.mjs";

const MIN_WIDTH = 640;
const HEAD = 26;
const BOX_HEIGHT = 46;
/** The least from one box to the next. A few are spread out, to fill the panel. */
const STEP = 54;
const FULL_HEIGHT = 420;
const CHARACTER_WIDTH = 7.1;
/** Of the style sheet's animation. */
const PERIOD_MS = 1000;

function cut(text, width) {
  const [characters, room] = [[...text], Math.floor(width / CHARACTER_WIDTH)];
  return characters.length > room ? `${characters.slice(0, room - 1).join("")}…` : text;
}

/** Puts each node level with the contexts that it is joined to, as far as its neighbours allow. */
function arrange(nodes, bottom) {
  const wish = (node) => node.contexts.reduce((all, it) => all + it.y, 0) / node.contexts.length;
  let next = HEAD;
  for (const node of nodes.sort((a, b) => wish(a) - wish(b))) {
    node.y = Math.max(next, wish(node));
    next = node.y + STEP;
  }
  for (const node of nodes.toReversed()) {
    bottom = node.y = Math.min(node.y, bottom - STEP);
  }
}

function box({ x, y, width, name, note, tone }, kind) {
  const inset = tone ? 28 : 12;
  return svg(
    "g",
    { class: `node ${kind} ${tone ?? ""}`, transform: `translate(${x},${y})` },
    svg("title", {}, `${name}\n${note}`),
    svg("rect", { width, height: BOX_HEIGHT, rx: 9 }),
    tone !== undefined && svg("circle", { cx: 15, cy: BOX_HEIGHT / 2, r: 4 }),
    svg("text", { class: "name", x: inset, y: 20 }, cut(name, width - inset - 6)),
    svg("text", { class: "note", x: inset, y: 35 }, cut(note, (width - inset) * 1.2)),
  );
}

function edge(from, to, context) {
  const [x1, y1, x2, y2] = [
    from.x + from.width,
    from.y + BOX_HEIGHT / 2,
    to.x,
    to.y + BOX_HEIGHT / 2,
  ];
  const d = `M${x1},${y1}C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}`;
  const moving = svg("path", { class: "moving", d });
  // So that a redrawn picture goes on where the last one was.
  moving.style.animationDelay = `${-(performance.now() % PERIOD_MS)}ms`;
  return svg("g", { class: `edge ${context.tone}` }, svg("path", { d }), context.isBusy && moving);
}

function describe({ state, per_second, lag, stuck_count, dead }) {
  const parts = [state === "ready" ? `${short(per_second)}/s` : state, `lag ${short(lag)}`];
  if (stuck_count > 0) parts.push(`${short(stuck_count)} stuck`);
  if (dead > 0) parts.push(`${short(dead)} dead`);
  return parts.join(" · ");
}

export function flow(contexts, room) {
  if (contexts.length === 0) return nothing("No contexts yet. `berth new` writes the first.");
  const width = Math.max(room, MIN_WIDTH);
  const columns = [
    [0, 0.25],
    [0.335, 0.3],
    [0.72, 0.28],
  ].map(([x, share]) => ({ x: x * width + 1, width: share * width - 2 }));
  const [topics, types] = [new Map(), new Map()];
  const join = (nodes, name, fields, context) => {
    if (!nodes.has(name)) nodes.set(name, { ...fields, name, contexts: [] });
    nodes.get(name).contexts.push(context);
  };
  const middle = contexts.map((context) => {
    const node = {
      ...columns[1],
      name: context.name,
      note: describe(context),
      tone: toneOf(context),
      isBusy: context.per_second > 0,
    };
    for (const { name, partitions } of context.topics) {
      const note =
        partitions.length > 0
          ? `${partitions.length} partition${partitions.length > 1 ? "s" : ""}`
          : "partitions unknown";
      join(topics, name, { ...columns[0], note }, node);
    }
    for (const { type, topic } of context.emits) {
      join(types, type, { ...columns[2], note: `to ${topic ?? "no topic"}` }, node);
    }
    return node;
  });

  const rows = Math.max(middle.length, topics.size, types.size);
  const height = HEAD + Math.max(STEP * rows, Math.min(FULL_HEIGHT, 2 * STEP * rows));
  middle.forEach((node, index) => {
    node.y = HEAD + ((index + 0.5) * (height - HEAD)) / middle.length - STEP / 2;
  });
  const [left, right] = [[...topics.values()], [...types.values()]];
  arrange(left, height);
  arrange(right, height);
  return svg(
    "svg",
    {
      class: "flow",
      width,
      height,
      role: "img",
      "aria-label": "Topics, contexts and emitted types",
    },
    ["Topics", "Contexts", "Emitted types"].map((head, index) =>
      svg("text", { class: "head", x: columns[index].x + 2, y: 12 }, head),
    ),
    left.map((topic) => topic.contexts.map((context) => edge(topic, context, context))),
    right.map((type) => type.contexts.map((context) => edge(context, type, context))),
    left.map((node) => box(node, "topic")),
    middle.map((node) => box(node, "context")),
    right.map((node) => box(node, "type")),
    right.length === 0 &&
      svg(
        "text",
        { class: "note", x: columns[2].x + 2, y: HEAD + 27 },
        "None since the hosts started",
      ),
  );
}
