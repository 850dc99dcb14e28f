import { changeButton } from "./changes.js";
import { legendItem, stackedChart } from "./chart.js";
import { clearControl, inForce, lasting, setControl } from "./controls.js";
import { byId, el, fold, keyedList, name, pill, setText } from "./dom.js";
import { between, count, millis } from "./numbers.js";

export const BREAKER_TONES = { closed: "good", "half-open": "warn", open: "bad", "held open": "note" };

const CONDITIONS = {
  healthy: ["healthy", "good"],
  untried: ["failed when last called", ""],
  flaky: ["some calls fail", "warn"],
  recovering: ["recovering", "warn"],
  overloaded: ["overloaded", "warn"],
  slow: ["slow", "bad"],
  failing: ["failing", "bad"],
  held: ["held open by an operator", "note"],
};

const GAUGES = [
  {
    title: "Load",
    series: ["calls", "failures"],
    row: (s) => [Math.max(0, s.calls - s.failures), s.failures],
    describe: ([ok, failed]) => [legendItem("calls", "succeeded", `${count(ok)}/s`), legendItem("failures", "failed", `${count(failed)}/s`)],
  },
  {
    title: "Queue",
    series: ["calls", "queued"],
    format: count,
    row: (s) => [s.in_flight, s.waiting],
    describe: ([active, waiting]) => [legendItem("calls", "in flight", count(active)), legendItem("queued", "waiting", count(waiting))],
  },
  {
    title: "Latency",
    series: ["mean", "tail"],
    format: millis,
    row: (s) => [s.mean_ms, s.p99_ms - s.mean_ms],
    describe: ([mean, tail]) => [legendItem("mean", "mean", tail + mean ? millis(mean) : "–"), legendItem("tail", "p99", tail + mean ? millis(mean + tail) : "–")],
  },
];

function gauge(kind, backend, seconds) {
  const chart = stackedChart({ ...kind, title: `${kind.title} of ${backend}`, seconds }), legend = el("div", "legend");
  function update(load) {
    const rows = load.map(kind.row);
    chart.draw(rows, load.map((s) => BREAKER_TONES[s.breaker]));
    legend.replaceChildren(...kind.describe(rows.at(-1) ?? [0, 0]));
  }
  return { node: el("div", "", el("h4", "", kind.title), legend, chart.node), update };
}

function bounds(b, live) {
  const override = inForce(live, { kind: "backend-rate", target: b.name });
  // Without an overload, the limit in force is the ceiling, or 0 for none.
  const open = b.adaptive && b.limit === b.concurrency && (b.limit ? `at most ${b.limit} at once` : "no limit until overloaded");
  const tuned = b.adaptive && b.limit > 0 && `tuned to ${b.limit} at once${b.concurrency ? `, of at most ${b.concurrency}` : ""}`;
  const fixed = b.limit > 0 && `${b.limit} at once${b.limit < b.concurrency ? `, rising to ${b.concurrency}` : ""}`;
  return [
    b.condition !== "held" && (b.breaker ? `breaker ${b.breaker}` : "no breaker"),
    b.rate && (override ? `up to ${override.rate} in place of ${b.rate}` : `up to ${b.rate}`),
    open || tuned || fixed,
    b.queue_size && `queue of ${b.queue_size}`,
  ].filter(Boolean).join(" · ");
}

function remarks(b, live) {
  return [
    b.resting && `Resting, since their calls fail: ${b.resting.join(", ")}`,
    b.held_back && `Held back, so that others get their share: ${b.held_back.map((c) => c.caller).join(", ")}`,
    b.last_error && `Last error, ${between(b.last_error_at, live.at)} ago: ${b.last_error}`,
  ].filter(Boolean).join("\n");
}

function backendCard({ backend: first, live: { seconds } }) {
  const control = { kind: "breaker-open", target: first.name };
  let held;
  const toggle = changeButton("", () => (held ? clearControl(control) : setControl(control)));
  const state = pill(""), about = el("span", "muted grow"), notes = el("p", "remarks");
  const gauges = GAUGES.map((kind) => gauge(kind, first.name, seconds));
  const charts = el("details", "", el("summary", "muted", "Charts"), el("div", "gauges", ...gauges.map((g) => g.node)));
  const foldCharts = fold(charts);
  const node = el("article", "card stack backend", el("div", "row", el("h3", "", name(first.name)), state, about, toggle), notes, charts);

  function update({ backend: b, live }) {
    const [condition, tone] = CONDITIONS[b.condition] ?? [b.condition, ""];
    held = inForce(live, control);
    setText(toggle, held ? "Release breaker" : `Hold breaker open${lasting().words}`);
    setText(state, b.condition === "healthy" && !b.calls ? "not called yet" : condition, b.calls || held ? tone : "");
    setText(about, bounds(b, live));
    setText(notes, remarks(b, live));
    foldCharts(tone === "warn" || tone === "bad" || (b === live.backends[0] && b.calls > 0));
    for (const g of gauges) g.update(b.load);
  }
  return { node, update };
}

const showCards = keyedList(byId("backends"), ({ backend }) => backend.name, backendCard);

export const showBackends = (live) => showCards(live.backends.map((backend) => ({ backend, live })));
