import { clearControl, inForce, refreshSoon, setControl } from "./api.js";
import { outcomeChart, outcomeLegend } from "./chart.js";
import { byId, changeButton, el, keyedList, pill, setText } from "./dom.js";
import { count, plural, recent, sum } from "./numbers.js";

const PAGE = 12;
let wanted = PAGE;

export const routeQuery = () => new URLSearchParams({ routes: wanted, filter: byId("filter").value.trim() });

byId("filter").addEventListener("input", refreshSoon);
byId("more").addEventListener("click", () => {
  wanted += PAGE;
  refreshSoon();
});

function stateOf(route, switchedOff) {
  if (route.mode === "shadow") return ["shadow", "note"];
  if (route.mode === "off") return ["mode off", ""];
  return route.off ? [switchedOff ? "off" : "shed", "warn"] : ["", ""];
}

function routeCard({ route: { name }, live: first }) {
  const control = { kind: "route-off", target: name };
  let switchedOff = false;
  const toggle = changeButton("", "small", () => (switchedOff ? clearControl(control) : setControl(control)));
  const state = pill(""), rate = el("b"), about = el("span", "muted clip grow"), legend = el("div", "legend");
  const chart = outcomeChart(`Requests to ${name} by outcome`, first);
  const heading = Object.assign(el("h3", "", name), { title: name });
  const node = el("article", "card stack route", el("div", "row", heading, state, el("span", "grow"), toggle), el("div", "row", about, rate), chart.node, legend);

  function update({ route, traffic, live }) {
    const now = recent(traffic, live.outcomes), shadow = route.mode === "shadow";
    switchedOff = inForce(live, control);
    setText(toggle, switchedOff ? "Switch on" : "Switch off");
    setText(state, ...stateOf(route, switchedOff));
    setText(rate, `${count(sum(Object.values(now)))}/s`);
    const notes = [route.match !== name && route.match, route.priority !== "normal" && route.priority, route.backend];
    about.title = setText(about, notes.filter(Boolean).join(" · ")).textContent;
    node.classList.toggle("shadow", shadow);
    node.classList.toggle("idle", traffic.every((row) => sum(row) === 0));
    chart.draw(traffic);
    legend.replaceChildren(...(shadow ? [el("span", "", "would be:")] : []), ...outcomeLegend(now));
  }
  return { node, update };
}

const showCards = keyedList(byId("routes"), ({ route }) => route.name, routeCard);

export function showRoutes(live) {
  const shown = live.routes.length, matching = live.matching_routes;
  showCards(live.routes.map((route, i) => ({ route, traffic: live.route_traffic[i], live })));
  setText(byId("route-count"), shown < matching ? `the busiest ${shown} of ${matching.toLocaleString("en")}` : `${plural(matching, "route")}, busiest first`);
  byId("more").hidden = shown >= Math.min(matching, live.max_routes);
}
