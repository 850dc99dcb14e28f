import { outcomeChart, outcomeLegend } from "./chart.js";
import { byId, el, pill, setText, terms } from "./dom.js";
import { count, percent, plural, recent, sum } from "./numbers.js";

// A smaller share of the traffic does not change the headline.
const NOTABLE = 0.01;
const MAX_FINDINGS = 6;

function findings(live) {
  const found = [];
  if (live.redis && !live.redis.healthy) found.push(["Redis is away", "bad"]);
  else if (live.redis && !live.redis.hearing) found.push(["Broadcasts are not arriving", "warn"]);
  for (const b of live.backends) {
    if (b.breaker && b.breaker !== "closed") found.push([`${b.name}: breaker ${b.breaker}`, b.breaker === "open" ? "bad" : "warn"]);
    else if (live.backend_load[b.name].at(-1)?.failures > 0) found.push([`${b.name}: calls are failing`, "warn"]);
    if (b.waiting > 0) found.push([`${b.name}: ${b.waiting} waiting`, "warn"]);
  }
  if (live.controls.length) found.push([`${plural(live.controls.length, "control")} in force`, "warn"]);
  if (live.routes.some((r) => r.mode === "shadow")) found.push(["In shadow: see the routes for what would be refused", "note"]);
  for (const f of live.filters) if (!f.complete) found.push([`Filter ${f.name} is incomplete`, "note"]);
  if (found.length > MAX_FINDINGS) return [...found.slice(0, MAX_FINDINGS), [`and ${found.length - MAX_FINDINGS} more`, ""]];
  return found.length ? found : [[live.redis ? "Redis and backends are healthy" : "Backends are healthy", "good"]];
}

function verdict(live, now, total) {
  const notable = (rate) => rate > NOTABLE * total;
  const resting = live.backends.some((b) => b.breaker && b.breaker !== "closed");
  if (!live.ready) return ["Not ready: warming up or shut down", "warn"];
  if (notable(now.failed) && now.failed >= now.busy) return [`Failing: ${percent(now.failed, total)} of requests get an error`, "bad"];
  if (notable(now.busy)) return [`Shedding load: ${percent(now.busy, total)} of requests are told “busy”`, "bad"];
  if (resting || notable(now.fallback)) return [notable(now.stale + now.fallback) ? "Degraded: stale copies and fallbacks stand in" : "Degraded: a backend is being rested", "warn"];
  if (live.redis && !live.redis.healthy) return ["Carrying on without Redis", "warn"];
  if (live.controls.length) return ["Answering under an operator’s controls", "warn"];
  if (now.stale > total / 4) return [`Answering, ${percent(now.stale, total)} from stale copies`, "warn"];
  if (now.limited > total / 4) return [`Limits are holding back ${percent(now.limited, total)} of requests`, "note"];
  return total ? ["All clear", "good"] : ["Quiet: no requests just now", ""];
}

let chart;

export function showOverview(live) {
  const now = recent(live.traffic, live.outcomes), total = sum(Object.values(now));
  const [headline, tone] = verdict(live, now, total);
  setText(byId("headline"), headline);
  byId("overview").dataset.tone = tone;
  document.title = `${headline} · Snowshed`;
  byId("findings").replaceChildren(...findings(live).map((finding) => pill(...finding)));

  const answered = now.fresh + now.served + now.stale + now.fallback + now.deferred + now.repeated;
  const calls = Object.values(live.backend_load).map((load) => recent(load.map((s) => [s.calls]), ["calls"]).calls);
  byId("figures").replaceChildren(...terms([
    ["Requests/s", count(total)],
    ["Answered", percent(answered, answered + now.busy + now.failed)],
    ["From cache", percent(now.fresh + now.stale, answered)],
    ["Backend calls/s", count(sum(calls))],
  ]));
  byId("figures").title = "Averages over the last few seconds";
  byId("figures").children[1].title = "Of the requests that passed the limits and checks";

  if (!chart) byId("traffic").append((chart = outcomeChart("All requests by outcome", live, true)).node);
  chart.draw(live.traffic, live.redis_load.map((s) => s.down && "bad"));
  const shading = el("span", "shading", live.redis_load.some((s) => s.down) ? "Shaded: Redis was away" : "");
  byId("legend").replaceChildren(...outcomeLegend(now, { all: true }), shading);
}
