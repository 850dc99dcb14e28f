import { change, oneAtATime, saying } from "./changes.js";
import { byId, terms } from "./dom.js";
import { count } from "./numbers.js";

const RESULTS = { remembered: "Remembered", asked: "Looked up", refused: "Refused", stale: "Stale", failed: "Failed" };

byId("forget-form").addEventListener("submit", oneAtATime(() => {
  const identity = byId("forget-id").value.trim();
  return change(saying(`Forgot ${identity}`, `Forget ${identity}`), "POST", "forget", { identity });
}));

export function showIdentity({ lookups }) {
  byId("identity").hidden = !lookups;
  byId("lookups").replaceChildren(...terms(Object.entries(RESULTS).map(([result, label]) => [label, count(lookups?.[result] ?? 0)])));
}
