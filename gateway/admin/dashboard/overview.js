import { outcomeChart, outcomeLegend } from "./chart.js";
import { byId, el, keyedList, setText, terms } from "./dom.js";
import { byOutcome, count, percent, sum } from "./numbers.js";

const MAX_FINDINGS = 5;

export const inOneLine = ({ text, effect }) => (effect ? `${text}: ${effect}` : text);

function findingRow() {
  const text = el("b"), detail = el("span", "muted"), node = el("li", "", text, " ", detail);
  function update(finding) {
    setText(text, inOneLine(finding));
    setText(detail, finding.detail ?? "");
    node.dataset.tone = finding.tone;
  }
  return { node, update };
}

const showRows = keyedList(byId("findings"), (finding) => finding.place, findingRow);

function showNews({ headline, findings }) {
  setText(byId("cause"), headline.text);
  setText(byId("effect"), headline.effect ?? "");
  setText(byId("headline-detail"), headline.detail ?? "");
  byId("overview").dataset.tone = headline.tone;
  document.title = `${headline.text} · Snowshed`;
  const more = findings.length - MAX_FINDINGS;
  const shown = more > 1 ? [...findings.slice(0, MAX_FINDINGS), { text: `and ${more} more`, tone: "" }] : findings;
  showRows(shown.map((finding, place) => ({ ...finding, place })));
}

let chart;

export function showOverview(live) {
  showNews(live);
  const now = byOutcome([live.rates], live), total = sum(live.rates);
  const answered = now.fresh + now.served + now.stale + now.fallback + now.deferred + now.repeated;
  byId("figures").replaceChildren(...terms([
    ["Requests/s", count(total)],
    ["Answered", percent(answered, total - now.waiting)],
    ["From cache", percent(now.fresh + now.stale, total)],
    ["Backend calls/s", count(live.calls)],
  ]));
  byId("figures").title = `Of all requests in the last ${live.recent} seconds`;

  if (!chart) byId("traffic").append((chart = outcomeChart("All requests by outcome", live, true)).node);
  const outages = live.traffic.map((_, i) => live.redis_load.at(i - live.traffic.length)?.down && "bad");
  chart.draw(live.traffic, outages);
  byId("legend").replaceChildren(...outcomeLegend(now), el("span", "shading", outages.includes("bad") ? "Shaded: Redis was away" : ""));
}
