import { el, setText } from "./dom.js";
import { count, sum } from "./numbers.js";

const HEIGHT = 100;

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

export function legendItem(series, label, value) {
  const item = el("span", "", label, el("b", "", value));
  item.dataset.series = series;
  return item;
}

// stackedChart draws one row of values for each second, newest at the right.
// describe(row) gives the legend of the second under the pointer.
export function stackedChart({ title, series, seconds, describe, format = (n) => `${count(n)}/s`, axis = false }) {
  const svg = shape("svg", { viewBox: `0 0 ${seconds - 1} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title });
  const bands = ["warn", "bad"].map((tone) => shape("path", { "data-tone": tone }));
  const areas = series.map((name) => shape("path", { "data-series": name }));
  svg.append(...bands, ...areas);
  const scale = el("span", "scale"), cursor = el("div", "cursor"), tip = el("div", "tip legend");
  const node = el("div", "chart", scale, svg, cursor, tip);
  if (axis) node.append(el("div", "axis", ...[1, 0.75, 0.5, 0.25, 0].map((part) => el("span", "", part ? `${part * seconds} s ago` : "now"))));

  let rows = [], pointer = null;
  function showTip() {
    const age = Math.round((1 - pointer) * (seconds - 1)), row = rows[rows.length - 1 - age];
    cursor.hidden = tip.hidden = pointer === null || !row;
    if (tip.hidden) return;
    cursor.style.left = tip.style.left = `${100 * pointer}%`;
    tip.style.translate = pointer > 0.5 ? "calc(-100% - 8px)" : "8px";
    tip.replaceChildren(el("span", "", age ? `${age} s ago` : "now"), ...describe(row));
  }
  svg.addEventListener("pointermove", (event) => {
    const box = svg.getBoundingClientRect();
    pointer = (event.clientX - box.left) / box.width;
    showTip();
  });
  svg.addEventListener("pointerleave", () => {
    pointer = null;
    showTip();
  });

  // tones tints the background of each second: "warn", "bad" or nothing.
  function draw(next, tones = []) {
    rows = next;
    const top = roundUp(Math.max(0, ...rows.map(sum))), start = seconds - rows.length;
    const outline = (values) => values.map((value, i) => `${start + i},${(HEIGHT * (1 - value / top)).toFixed(1)}`);
    let floor = rows.map(() => 0);
    areas.forEach((area, s) => {
      const roof = rows.map((row, i) => floor[i] + row[s]);
      area.setAttribute("d", rows.some((row) => row[s] > 0) ? `M${[...outline(roof), ...outline(floor).reverse()].join(" ")}Z` : "");
      floor = roof;
    });
    for (const band of bands) {
      band.setAttribute("d", tones.map((tone, i) => (tone === band.dataset.tone ? `M${start + i - 0.5},0h1v${HEIGHT}h-1Z` : "")).join(""));
    }
    setText(scale, format(top));
    showTip();
  }
  return { node, draw };
}

const MEANINGS = {
  fresh: "A fresh copy from the cache",
  served: "The application's own answer, below 500",
  stale: "A stale copy from the cache",
  fallback: "The route's fallback",
  deferred: "202: a write that is stored, and will be replayed",
  repeated: "The stored answer to a repeated write",
  waiting: "503: a visitor in a waiting room's line",
  limited: "429: over a rate limit",
  rejected: "400, 403 or 404: a bad parameter, a blocked client or an id that does not exist",
  busy: "503: system busy",
  failed: "The handler's own 5xx, or a cut-off body",
  gone: "The client hung up first",
};

export function outcomeLegend(rates) {
  return Object.entries(rates)
    .filter(([, rate]) => rate > 0)
    .map(([name, rate]) => Object.assign(legendItem(name, name, `${count(rate)}/s`), { title: MEANINGS[name] }));
}

export function outcomeChart(title, { outcomes, seconds }, axis) {
  const describe = (row) => outcomeLegend(Object.fromEntries(outcomes.map((name, i) => [name, row[i]])));
  return stackedChart({ title, series: outcomes, seconds, describe, axis });
}
