import { call, change, clearControl, setControl } from "./api.js";
import { byId, changeButton, el, keyedList, setText } from "./dom.js";
import { timeLeft } from "./numbers.js";

const names = (all) => all.map((one) => one.name);
const limits = (status) => [...new Set(status.routes.flatMap((route) => Object.keys(route.limits)))];

const KINDS = {
  "route-off": { label: "Switch off a route", hint: "Route", says: "Switched off:", targets: (s) => names(s.routes) },
  "shed-below": { label: "Shed below a priority", hint: "Priority", says: "Shedding below", targets: () => ["normal", "high", "critical"] },
  "breaker-open": { label: "Hold a breaker open", hint: "Backend", says: "Breaker held open:", targets: (s) => names(s.backends) },
  "backend-rate": { label: "Set a backend’s rate", hint: "Backend", says: "Backend rate:", rate: true, targets: (s) => names(s.backends.filter((b) => b.rate)) },
  limit: { label: "Override a limit", hint: "Limit", says: "Limit:", rate: true, targets: limits },
  "limit-shut": { label: "Shut a limit", hint: "Limit", says: "Limit shut:", targets: limits },
};

const kind = byId("control-kind"), target = byId("control-target"), rate = byId("control-rate");

function fitFormToKind() {
  target.value = rate.value = "";
  target.placeholder = KINDS[kind.value].hint;
  rate.required = Boolean(KINDS[kind.value].rate);
  rate.hidden = !rate.required;
}

// The live view holds only the routes on show. Without suggestions a name can still be typed.
async function suggestTargets() {
  const status = await call("GET", "status").catch(() => null);
  if (status) byId("control-targets").replaceChildren(...KINDS[kind.value].targets(status).map((name) => new Option(name, name)));
}

kind.append(...Object.entries(KINDS).map(([value, { label }]) => new Option(label, value)));
kind.addEventListener("change", fitFormToKind);
target.addEventListener("focus", suggestTargets);
fitFormToKind();

byId("control-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setControl({ kind: kind.value, target: target.value, rate: rate.value || undefined, for: byId("control-for").value });
});

byId("purge-kind").addEventListener("change", (event) => (byId("purge-name").placeholder = event.target.selectedOptions[0].dataset.hint));
byId("purge-form").addEventListener("submit", (event) => {
  event.preventDefault();
  change("POST", "purge", { [byId("purge-kind").value]: [byId("purge-name").value.trim()] });
});

function controlRow(control) {
  const detail = el("span", "muted");
  const what = el("span", "grow", `${KINDS[control.kind]?.says ?? control.kind} `, el("b", "", control.target));
  return {
    node: el("li", "row", what, detail, changeButton("Clear", "small", () => clearControl(control))),
    update: (c) => setText(detail, [c.rate, c.reason, c.until && timeLeft(c.until)].filter(Boolean).join(" · ")),
  };
}

const showRows = keyedList(byId("controls"), (c) => `${c.kind} ${c.target}`, controlRow);

let actionsShown = "[]";

function showActions(actions) {
  if (JSON.stringify(actions) === actionsShown) return;
  actionsShown = JSON.stringify(actions);
  const button = (action) => changeButton(action.label, "", () => change("POST", `actions/${actions.indexOf(action)}`));
  const groups = [...Map.groupBy(actions, (action) => action.group)];
  byId("actions").replaceChildren(...groups.map(([group, members]) => el("div", "row", el("span", "muted", group), ...members.map(button))));
  byId("actions").hidden = !actions.length;
}

export function showControls(live) {
  showRows(live.controls);
  showActions(live.actions);
  for (const button of document.querySelectorAll("[data-changes]")) button.disabled = !live.can_change;
}
