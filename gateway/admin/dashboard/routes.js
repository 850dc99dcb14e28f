import { refreshSoon } from "./api.js";
import { changeButton } from "./changes.js";
import { outcomeChart, outcomeLegend } from "./chart.js";
import { clearControl, inForce, lasting, setControl } from "./controls.js";
import { byId, el, keyedList, pill, setText } from "./dom.js";
import { byOutcome, count, plural, sum } from "./numbers.js";

const FIRST = 6, PAGE = 18;
let wanted = FIRST;

export const routeQuery = () => ({ routes: wanted, filter: byId("filter").value.trim() });

byId("filter").addEventListener("input", refreshSoon);
byId("more").addEventListener("click", () => {
  wanted += PAGE;
  refreshSoon();
});

function stateOf(route, switchedOff, live) {
  if (route.mode === "shadow") return ["shadow", "note"];
  if (route.mode === "off") return ["mode off", ""];
  if (route.off) return [switchedOff ? "off" : "shed", "warn"];
  return live.backends.some((b) => b.resting?.includes(route.name)) ? ["resting", "warn"] : ["", ""];
}

// A quota or a bound on concurrency has no rate.
function limitNote([target, rate], live) {
  const change = inForce(live, { kind: "limit-shut", target }) ? "shut" : inForce(live, { kind: "limit", target })?.rate;
  if (change) return pill(`limit ${target}: ${change}${rate && `, configured ${rate}`}`, "warn");
  return el("span", "", `limit ${target}${rate && `: ${rate}`}`);
}

function routeCard({ route: { name }, live: first }) {
  const control = { kind: "route-off", target: name };
  let switchedOff;
  const toggle = changeButton("", () => (switchedOff ? clearControl(control) : setControl(control)));
  const state = pill(""), rate = el("b"), about = el("span", "muted grow"), legend = el("div", "legend"), limits = el("div", "row muted limits");
  const chart = outcomeChart(`Requests to ${name} by outcome`, first);
  const heading = el("h3", "", name), lately = el("p", "remarks");
  const node = el("article", "card stack route", el("div", "row", heading, state, el("span", "grow"), toggle), el("div", "row", about, rate), limits, chart.node, legend, lately);

  function update({ route, live }) {
    const now = byOutcome(route.traffic.slice(-live.recent), live), shadow = route.mode === "shadow";
    switchedOff = inForce(live, control);
    setText(toggle, switchedOff ? "Switch on" : `Switch off${lasting().words}`);
    setText(state, ...stateOf(route, switchedOff, live));
    setText(rate, `${count(sum(Object.values(now)))}/s`);
    const notes = [route.match !== name && route.match, route.priority !== "normal" && route.priority, route.backend];
    setText(about, notes.filter(Boolean).join(" · "));
    setText(lately, route.lately ? `Last 30 s: ${route.lately.join(" · ")}` : "");
    limits.replaceChildren(...Object.entries(route.limits).map((limit) => limitNote(limit, live)));
    node.classList.toggle("shadow", shadow);
    node.classList.toggle("idle", route.traffic.every((row) => sum(row) === 0));
    chart.node.hidden = Boolean(route.brief);
    chart.draw(route.traffic);
    legend.replaceChildren(...(shadow ? [el("span", "", "would be:")] : []), ...outcomeLegend(now));
  }
  return { node, update };
}

const showCards = keyedList(byId("routes"), ({ route }) => route.name, routeCard);

export function showRoutes(live) {
  const shown = live.routes.length, all = live.all_routes;
  showCards(live.routes.map((route) => ({ route, live })));
  const order = live.unsearched ? `; unknown for ${live.unsearched} more, which that instance does not share` : ", troubled and busiest first";
  setText(byId("route-count"), (shown < all ? `${shown} of ${all.toLocaleString("en")}` : plural(all, "route")) + order);
  byId("more").hidden = shown >= Math.min(all, live.max_routes);
}
