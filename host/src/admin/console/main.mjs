// Asks the host for the overview every two seconds, and draws it.

import { chart } from "./chart.mjs";
import { plural, show } from "./elements.mjs";
import { flow } from "./flow.mjs";
import * as panels from "./panels.mjs";

const INTERVAL_MS = 2000;
const HISTORY_MS = 10 * 60 * 1000;

let history = [];

function announce(tone, text) {
  show("verdict", text);
  document.getElementById("verdict").className = `badge ${tone}`;
  document.title = `${text} · berth`;
}

function draw(overview) {
  const { problems, contexts, hosts, kafka } = overview;
  const time = overview.taken_at_ms;
  const sample = (pick) => new Map(contexts.map((context) => [context.name, pick(context)]));
  history = history.filter((earlier) => earlier.time < time && time - earlier.time < HISTORY_MS);
  history.push({ time, throughput: sample((it) => it.per_second), lag: sample((it) => it.lag) });

  if (problems.length > 0) announce("bad", plural(problems.length, "problem"));
  else announce("good", "No problems");
  const running = hosts.filter((host) => host.silent_seconds === null);
  show(
    "setting",
    [plural(contexts.length, "context"), plural(running.length, "host"), kafka.brokers].join(" · "),
  );
  show("figures", panels.figures(overview));
  document.getElementById("problems").hidden = problems.length === 0;
  show("problems", panels.problems(problems));
  show("stuck", panels.stuck(contexts));
  show("dead", panels.dead(contexts));
  show("plugins", panels.plugins(contexts));
  show("hosts", panels.hosts(hosts));

  const width = (id) => document.getElementById(id).clientWidth;
  show("flow", flow(contexts, width("flow")));
  for (const id of ["throughput", "lag"]) {
    show(
      id,
      chart(
        history.map((it) => ({ time: it.time, values: it[id] })),
        width(id),
      ),
    );
  }
}

async function refresh() {
  const response = await fetch("status.json", { signal: AbortSignal.timeout(10_000) }).catch(
    () => null,
  );
  const overview = response?.ok ? await response.json().catch(() => null) : null;
  setTimeout(refresh, INTERVAL_MS);
  document.body.classList.toggle("stale", overview === null);
  if (overview) draw(overview);
  else
    announce("wary", response ? "Waiting for Kafka or the database" : "The host does not answer");
}

await refresh();
