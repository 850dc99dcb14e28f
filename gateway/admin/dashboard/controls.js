import { call, refreshSoon } from "./api.js";
import { change, changeButton, confirmed, oneAtATime, saying } from "./changes.js";
import { byId, el, keyedList, name, setText } from "./dom.js";
import { plural, timeLeft } from "./numbers.js";

const names = (all) => all.map((one) => one.name);
const limits = (status, rated) => [...new Set(status.routes.flatMap((route) => Object.keys(route.limits).filter((limit) => !rated || route.limits[limit])))];

const LADDER = "get a cached copy, the fallback or “busy”";

// ask, set and cleared stand before the target's name.
const KINDS = {
  "route-off": {
    label: "Switch off a route", hint: "Route", ask: "Switch off", set: "Switched off", cleared: "Switched on",
    effect: `Its handler is no longer called, and its clients ${LADDER}.`, targets: (s) => names(s.routes),
  },
  "shed-below": {
    label: "Shed below a priority", hint: "Priority", ask: "Shed below", set: "Shedding below", cleared: "No longer shedding below",
    effect: `Requests of a lower priority ${LADDER}.`, targets: () => ["normal", "high", "critical"],
  },
  "breaker-open": {
    label: "Hold a breaker open", hint: "Backend", ask: "Hold open the breaker of", set: "Holding the breaker of", cleared: "Released the breaker of",
    effect: `The backend is no longer called, and the clients of all its routes ${LADDER}.`, targets: (s) => names(s.backends),
  },
  "backend-rate": {
    label: "Set a backend’s rate", hint: "Backend with a rate", ask: "Set the rate of", set: "Set the rate of", cleared: "Restored the rate of", rate: true,
    effect: `Requests beyond it wait, or ${LADDER}.`, targets: (s) => names(s.backends.filter((b) => b.rate)),
  },
  limit: {
    label: "Override a limit", hint: "Limit", ask: "Override the limit", set: "Overrode the limit", cleared: "Restored the limit", rate: true,
    effect: "That is then its rate on every plan.", targets: (s) => limits(s, true),
  },
  "limit-shut": {
    label: "Shut a limit", hint: "Limit", ask: "Shut the limit", set: "Shut the limit", cleared: "Reopened the limit",
    effect: "Every request under it gets 429.", targets: limits,
  },
  "room-rate": {
    label: "Set a room’s rate", hint: "Waiting room", ask: "Set the rate of room", set: "Set the rate of room", cleared: "Restored the rate of room", rate: true,
    effect: "New visitors are then let in at that rate.", targets: (s) => names(s.rooms ?? []),
  },
  "room-stop": {
    label: "Stop a room’s line", hint: "Waiting room", ask: "Stop the line of", set: "Stopped the line of", cleared: "Started the line of",
    effect: "Nobody new is let in. Passes and places hold.", targets: (s) => names(s.rooms ?? []),
  },
  block: {
    label: "Block a client", hint: "ip:203.0.113.7", ask: "Block", set: "Blocked",
    effect: "It gets 403 on every route.", targets: (s) => s.top_clients.requests.map((c) => c.client),
  },
};

const kind = byId("control-kind"), target = byId("control-target"), rate = byId("control-rate"), duration = byId("control-for");

// lasting is the duration chosen for the next change, whether the form makes it or a card's button.
export function lasting(otherwise = "") {
  const { value, text } = [...duration.options].find((option) => option.value === (duration.value || otherwise));
  return { value, words: value && ` for ${text}` };
}

// A block must end.
export const blockLasting = () => lasting("15m");

let reach = "";

function reachOf({ alone, redis, instances }) {
  if (!alone) return `This applies to the whole fleet, of ${plural(instances.filter((one) => !one.stopped).length, "instance")}.`;
  return redis ? "This applies to this instance now, and to the whole fleet once Redis is back." : "This applies to this instance, which has no Redis.";
}

// impose asks first: the page moves as the news does, so the button that was pressed may not be the one that was meant.
async function impose({ ask, set, effect }, subject, { value, words }, path, body, warning = "") {
  if (!(await confirmed(`${ask} ${subject}${words || " until cleared"}?`, `${warning} ${effect} ${reach}`, ask.replace(/ (the|below).*/, "")))) return false;
  const accepted = await change(saying(`${set} ${subject}${words}`, `${ask} ${subject}${words}`), "POST", path, { ...body, for: value });
  if (accepted) duration.value = "";
  return accepted;
}

export const setControl = (c) => impose(KINDS[c.kind], c.target + (c.rate ? ` to ${c.rate}` : ""), lasting(), "controls", c);

export const block = (client, warning) => impose(KINDS.block, client, blockLasting(), "blocks", { client }, warning);

export function clearControl({ kind, target }) {
  return change(saying(`${KINDS[kind]?.cleared ?? `Cleared ${kind} of`} ${target}`), "DELETE", `controls?${new URLSearchParams({ kind, target })}`);
}

export const inForce = (live, { kind, target }) => live.controls.find((c) => c.kind === kind && c.target === target);

function resetForm() {
  target.value = rate.value = "";
  target.placeholder = KINDS[kind.value].hint;
  rate.required = Boolean(KINDS[kind.value].rate);
  rate.hidden = !rate.required;
}

// The live view holds only the routes on show. Without suggestions a name can still be typed.
async function suggestTargets() {
  const status = await call("GET", "status").catch(() => null);
  if (status) byId("control-targets").replaceChildren(...KINDS[kind.value].targets(status).map((one) => new Option(one, one)));
}

kind.append(...Object.entries(KINDS).map(([value, { label }]) => new Option(label, value)));
kind.addEventListener("change", resetForm);
duration.addEventListener("change", refreshSoon); // the cards' buttons say how long
target.addEventListener("focus", suggestTargets);
resetForm();

byId("control-form").addEventListener("submit", oneAtATime(async () => {
  const control = { kind: kind.value, target: target.value.trim(), rate: rate.value.trim() || undefined };
  if (await (control.kind === "block" ? block(control.target) : setControl(control))) resetForm();
}));

function controlRow({ control }) {
  const detail = el("span", "muted");
  const what = el("div", "grow", el("div", "", `${KINDS[control.kind]?.set ?? control.kind} `, name(control.target)), detail);
  return {
    node: el("li", "row", what, changeButton("Clear", () => clearControl(control))),
    update: ({ control: c, live }) => setText(detail, [c.rate, c.reason, c.until ? timeLeft(c.until, live) : "until cleared", c.caveat].filter(Boolean).join(" · ")),
  };
}

const showRows = keyedList(byId("controls"), ({ control }) => `${control.kind} ${control.target}`, controlRow);

let actionsShown = "[]";

function showActions(actions) {
  if (JSON.stringify(actions) === actionsShown) return;
  actionsShown = JSON.stringify(actions);
  const run = (action) => change(({ message }) => [action.group, message].filter(Boolean).join(" · "), "POST", `actions/${actions.indexOf(action)}`);
  const button = (action) => changeButton(action.label, () => run(action), "");
  const groups = [...Map.groupBy(actions, (action) => action.group)];
  byId("actions").replaceChildren(...groups.map(([group, members]) => el("div", "row", el("span", "muted", group), ...members.map(button))));
  byId("actions").hidden = !actions.length;
}

export function showControls(live) {
  reach = reachOf(live);
  for (const option of kind.options) option.disabled = live.unusable.includes(option.value);
  showRows(live.controls.map((control) => ({ control, live })));
  showActions(live.actions);
}
