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

const GROUPS = { bad: "in trouble", warn: "in trouble", good: "well" };
const groupOf = ({ stopped, health }) => (stopped ? "stopped" : GROUPS[health.tone] ?? "unknown");

function breakerPills({ backends }) {
  const states = Object.entries(backends ?? {}).map(([name, b]) => [name, b.condition === "held" ? "held open" : b.breaker]).filter(([, state]) => state);
  const notClosed = states.filter(([, state]) => state !== "closed");
  if (states.length && !notClosed.length) return [el("span", "muted", "breakers closed")];
  return notClosed.map(([backend, state]) => pill(`${backend}: breaker ${state}`, BREAKER_TONES[state] ?? ""));
}

function instanceRow() {
  const link = el("a"), where = el("span", "muted where"), health = el("span", "health"), breakers = el("span", "row breakers"), rate = el("b");
  const node = el("li", "instance", link, health, breakers, rate, where);
  function update({ instance, live }) {
    setText(link, instance.name + (instance.self ? " (this one)" : ""));
    if (instance.reports) link.href = `#${new URLSearchParams({ instance: instance.id })}`;
    else link.removeAttribute("href");
    setText(health, inOneLine(instance.health), instance.health.tone);
    setText(where, `${instance.address || "address unknown"} · id ${instance.id}`);
    breakers.replaceChildren(instance.shadow ? pill("in shadow", "note") : "", ...breakerPills(instance));
    setText(rate, instance.reports ? `${count(instance.rate)}/s` : "");
    node.classList.toggle("chosen", instance.id === live.chosen);
  }
  return { node, update };
}

const showRows = keyedList(byId("instances"), ({ instance }) => instance.id, instanceRow);

function scope({ alone, chosen, instances }) {
  if (alone) return [`This instance alone: ${alone}`];
  if (chosen) return ["Instance ", name(instances.find((one) => one.id === chosen).name)];
  const reporting = instances.filter((one) => one.reports).length, running = instances.filter((one) => !one.stopped).length;
  const lost = chosenInstance() ? ". The one that you chose no longer reports." : "";
  return [`The fleet: ${reporting < running ? `${reporting} of ` : ""}${plural(running, "instance")}${lost}`];
}

function showInstances(live) {
  const all = live.instances, groups = Map.groupBy(all, groupOf);
  setText(byId("fleet-count"), [...groups].map(([group, members]) => `${members.length} ${group}`).join(", "));
  setText(byId("all-instances"), unfolded ? "Show fewer" : `Show all ${all.length}`).hidden = all.length <= FEW;
  const shown = unfolded || all.length <= FEW ? all : all.filter((one) => groupOf(one) !== "well").slice(0, FEW);
  showRows(shown.map((instance) => ({ instance, live })));
}

export function showFleet(live) {
  byId("scope").replaceChildren(...scope(live));
  byId("to-fleet").hidden = !chosenInstance() || Boolean(live.alone);
  byId("fleet").hidden = live.instances.length === 1;
  showInstances(live);

  const shown = live.instances.find((one) => one.id === live.instance), waiting = Boolean(live.chosen) && live.chosen !== live.instance;
  const source = live.instances.length > 1 ? `The figures from here on are of ${shown.name}. The buttons act on the whole fleet.` : "";
  setText(byId("details-scope"), waiting ? "Waiting for that instance’s details…" : source);
  byId("board").classList.toggle("waiting", waiting);
}
