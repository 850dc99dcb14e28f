import { refreshSoon } from "./api.js";
import { BREAKER_TONES } from "./backends.js";
import { byId, el, keyedList, name, pill, setText } from "./dom.js";
import { count, plural } from "./numbers.js";
import { inOneLine } from "./overview.js";

// A larger fleet is folded to its worst instances.
const FEW = 4;
let unfolded = false;

export const chosenInstance = () => new URLSearchParams(location.hash.slice(1)).get("instance") ?? "";

byId("all-instances").addEventListener("click", () => {
  unfolded = !unfolded;
  refreshSoon();
});

const inTrouble = ({ health }) => health.tone === "bad" || health.tone === "warn";

function breakerPills({ breakers }) {
  const states = Object.entries(breakers), notClosed = states.filter(([, state]) => state !== "closed");
  if (states.length && !notClosed.length) return [el("span", "muted", "breakers closed")];
  return notClosed.map(([backend, state]) => pill(`${backend}: breaker ${state}`, BREAKER_TONES[state] ?? ""));
}

function instanceRow() {
  const link = el("a", "clip"), health = el("span", "health"), breakers = el("span", "row breakers"), rate = el("b");
  const node = el("li", "instance", link, health, breakers, rate);
  function update({ instance, live }) {
    setText(link, instance.name + (instance.self ? " (this one)" : ""));
    if (instance.reports) link.href = `#${new URLSearchParams({ instance: instance.id })}`;
    else link.removeAttribute("href");
    setText(health, inOneLine(instance.health), instance.health.tone);
    breakers.replaceChildren(...breakerPills(instance));
    setText(rate, instance.reports ? `${count(instance.rate)}/s` : "");
    node.classList.toggle("chosen", instance.id === live.chosen);
  }
  return { node, update };
}

const showRows = keyedList(byId("instances"), ({ instance }) => instance.id, instanceRow);

function scope({ alone, chosen, instances }) {
  if (alone) return [`This instance alone: ${alone}`];
  if (chosen) return ["Instance ", name(instances.find((one) => one.id === chosen).name)];
  const reporting = instances.filter((one) => one.reports).length;
  const lost = chosenInstance() ? ". The one that you chose no longer reports." : "";
  return [`The fleet: ${reporting < instances.length ? `${reporting} of ` : ""}${plural(instances.length, "instance")}${lost}`];
}

function showInstances(live) {
  const all = live.instances, troubled = all.filter(inTrouble), unknown = all.filter((one) => !one.reports && !inTrouble(one));
  const groups = [[troubled.length, "in trouble"], [all.length - troubled.length - unknown.length, "well"], [unknown.length, "unknown"]];
  setText(byId("fleet-count"), groups.filter(([n]) => n).map((group) => group.join(" ")).join(", "));
  setText(byId("all-instances"), unfolded ? "Show fewer" : `Show all ${all.length}`).hidden = all.length <= FEW;
  const shown = unfolded || all.length <= FEW ? all : troubled.slice(0, FEW);
  showRows(shown.map((instance) => ({ instance, live })));
}

export function showFleet(live) {
  byId("scope").replaceChildren(...scope(live));
  byId("to-fleet").hidden = !chosenInstance() || Boolean(live.alone);
  byId("fleet").hidden = live.instances.length === 1;
  showInstances(live);

  const shown = live.instances.find((one) => one.id === live.instance), waiting = Boolean(live.chosen) && live.chosen !== live.instance;
  const source = live.instances.length > 1 ? `on ${shown.name} alone, as is all that follows` : "";
  setText(byId("details-scope"), waiting ? "Waiting for that instance’s details…" : source);
  byId("board").classList.toggle("waiting", waiting);
}
