import { call } from "./api.js";
import { change, confirmed, oneAtATime, saying, showFailure } from "./changes.js";
import { byId } from "./dom.js";

const kind = byId("purge-kind"), name = byId("purge-name");
const NOUNS = { tags: "tag", urls: "URL", routes: "route" };

async function purge() {
  const body = { [kind.value]: [name.value.trim()] }, what = `the ${NOUNS[kind.value]} ${name.value.trim()}`;
  const { warning } = await call("POST", "purge/check", body);
  if (warning && !(await confirmed(`Purge ${what} now?`, warning, "Purge anyway"))) return;
  await change(saying(`Purged ${what}`, `Purge ${what}`), "POST", "purge", body);
}

kind.addEventListener("change", () => (name.placeholder = kind.selectedOptions[0].dataset.hint));
byId("purge-form").addEventListener("submit", oneAtATime(() => purge().catch(showFailure)));
