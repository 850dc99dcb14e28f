import { clearControl, inForce, setControl } from "./api.js";
import { legendItem, stackedChart } from "./chart.js";
import { byId, changeButton, el, keyedList, pill, setText } from "./dom.js";
import { count, millis, sum } from "./numbers.js";

const BREAKER_TONES = { closed: "good", "half-open": "warn", open: "bad" };

const GAUGES = [
  {
    title: "Load",
    series: ["calls", "failures"],
    row: (s) => [Math.max(0, s.calls - s.failures), s.failures],
    describe: ([ok, failed]) => [legendItem("calls", "succeeded", `${count(ok)}/s`), legendItem("failures", "failed", `${count(failed)}/s`)],
  },
  {
    title: "Queue",
    series: ["calls", "waiting"],
    format: count,
    row: (s) => [s.in_flight, s.waiting],
    describe: ([active, waiting]) => [legendItem("calls", "in flight", count(active)), legendItem("waiting", "waiting", count(waiting))],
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

function backendCard({ backend: { name }, live: first }) {
  const control = { kind: "breaker-open", target: name };
  let held = false;
  const toggle = changeButton("", "small", () => (held ? clearControl(control) : setControl(control)));
  const state = pill(""), about = el("span", "muted clip grow");
  const gauges = GAUGES.map((kind) => gauge(kind, name, first.seconds));
  const node = el("article", "card stack backend",
    el("div", "row", el("h3", "", name), state, about, toggle),
    el("div", "gauges", ...gauges.map((g) => g.node)));

  function update({ backend: b, live }) {
    held = inForce(live, control);
    setText(toggle, held ? "Release breaker" : "Hold breaker open");
    setText(state, b.breaker ? `breaker ${held ? "held open" : b.breaker}` : "no breaker", BREAKER_TONES[b.breaker] ?? "");
    const override = live.controls.find((c) => c.kind === "backend-rate" && c.target === name);
    const bounds = ["backend", b.rate && `up to ${override ? `${override.rate} (overridden)` : b.rate}`, b.concurrency && `${b.concurrency} at once`, b.queue_size && `queue of ${b.queue_size}`];
    setText(about, bounds.filter(Boolean).join(" · "));
    node.classList.toggle("idle", live.backend_load[name].every((s) => s.calls + s.in_flight + s.waiting === 0));
    for (const g of gauges) g.update(live.backend_load[name]);
  }
  return { node, update };
}

const showCards = keyedList(byId("backends"), ({ backend }) => backend.name, backendCard);

export function showBackends(live) {
  const calls = (backend) => sum(live.backend_load[backend.name].map((s) => s.calls));
  showCards(live.backends.toSorted((a, b) => calls(b) - calls(a)).map((backend) => ({ backend, live })));
}
