import { call } from "./api.js";
import { change, changeButton, confirmed, showFailure, toast } from "./changes.js";
import { byId, el, fold, keyedList, name, pill, setText } from "./dom.js";
import { between, plural, sum } from "./numbers.js";

// What was set aside is read from Redis, so less often than the rest.
const FIRST = 10, MORE = 50, PAGE = 200, READ_EVERY = 2000, WATCH_RETRIES_FOR = 120000;

const DROPPED = "What is dropped was accepted, and will never be applied. This cannot be undone.";
const UNCERTAIN = "may have been applied already, and a retry would then apply it again.";

const page = (journal, query) => call("GET", `journals/set-aside?${new URLSearchParams({ journal, ...query })}`);

const total = (writes) => sum(writes.map((write) => write.count));

// oldest stops at a count, so that writes which are set aside meanwhile are left out.
async function oldest(journal, count, query) {
  const writes = [];
  for (let found = 0; found < count; ) {
    const limit = Math.min(PAGE, count - found), next = await page(journal, { ...query, limit, after: writes.at(-1)?.id ?? "" });
    for (const write of next) {
      if (found < count) writes.push(write);
      found += write.count;
    }
    if (next.length < limit) break;
  }
  return writes;
}

// resolve names each write to the server, so it acts on none that the operator was not asked about.
async function resolve(journal, verb, writes) {
  const what = writes.length === 1 && writes[0].target ? writes[0].target : plural(total(writes), "write");
  const uncertain = writes.filter((write) => write.reason === "uncertain").length;
  const warning = verb === "Drop" ? DROPPED : uncertain && `${writes.length > 1 ? `Each of ${uncertain}` : "It"} ${UNCERTAIN}`;
  if (warning && !(await confirmed(`${verb} ${what} of ${journal}?`, warning, verb))) return;
  let done = 0;
  const describe = (result) => `${verb === "Drop" ? "Dropped" : "Put back for another try:"} ${plural((done += result.writes), "write")} of ${journal}.`;
  for (let i = 0; i < writes.length; i += PAGE) {
    if (!(await change(describe, "POST", `journals/${verb.toLowerCase()}`, { journal, ids: writes.slice(i, i + PAGE).map((write) => write.id) }))) return;
  }
}

function download(journal, writes) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(writes, null, 2)], { type: "application/json" }));
  Object.assign(el("a"), { href, download: `${journal.replace(/\W+/g, "-")}-set-aside.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

const why = (write) => [write.reason, write.detail, write.answer].filter(Boolean).join(": ");

function writeRow({ write, act }) {
  const about = el("div", "muted"), buttons = ["Retry", "Drop"].map((verb) => changeButton(verb, () => act(verb, [write])));
  const again = write.retries ? pill(`failed again after ${write.retries === 1 ? "a retry" : `${write.retries} retries`}`, "warn") : "";
  const what = el("div", "grow", name(write.target || "unreadable"), " ", again, about, el("div", "muted", why(write)));
  const facts = [write.client, write.key && `key ${write.key}`, write.count > 1 && plural(write.count, "value")];
  return {
    node: el("li", "row write", what, ...buttons),
    update: ({ live }) => setText(about, [...facts, `stored ${between(write.stored_at, live.now)} ago`].filter(Boolean).join(" · ")),
  };
}

function journalView({ backlog: { name: journal } }) {
  let writes = [], wanted = FIRST, readAt = -Infinity, count = 0, now, watch;

  function act(verb, chosen) {
    // An id starts with the time at which its write was set aside.
    if (verb === "Retry") watch = { after: `${Date.parse(now)}-0`, until: performance.now() + WATCH_RETRIES_FOR };
    return resolve(journal, verb, chosen).finally(() => (readAt = -Infinity));
  }
  const withAll = (label, use, query) => changeButton(label, () => oldest(journal, count, query).then(use, showFailure));
  const more = el("button", "small", "Show more");
  more.addEventListener("click", () => ([wanted, readAt] = [wanted + MORE, -Infinity]));
  const buttons = el("div", "row", more, el("span", "grow"), withAll("Export", (all) => download(journal, all), { bodies: true }),
    withAll("Retry all", (all) => act("Retry", all)), withAll("Drop all", (all) => act("Drop", all)));

  const state = pill(""), about = el("span", "muted grow"), notes = el("p", "remarks"), heading = el("summary"), list = el("ul", "list");
  const aside = el("details", "", heading, list, buttons);
  const showRows = keyedList(list, ({ write }) => write.id, writeRow), foldAside = fold(aside);

  // A write that fails again goes to the end of the list, which may be out of sight.
  async function reportRetries() {
    const next = await page(journal, { after: watch.after, limit: PAGE }), failed = next.filter((write) => write.retries);
    watch.after = next.at(-1)?.id ?? watch.after;
    if (failed.length) toast(`${plural(total(failed), "retried write")} of ${journal} failed again. ${failed[0].target} is ${why(failed[0])}`, "bad");
  }

  async function read() {
    readAt = performance.now();
    try {
      if (watch?.until > readAt) await reportRetries();
      [writes, list.dataset.empty] = [await oldest(journal, Math.min(wanted, count)), ""];
    } catch (error) {
      [writes, list.dataset.empty] = [[], `They cannot be listed just now: ${error.message}`];
    }
  }

  async function update({ backlog: b, live }) {
    if (count !== b.set_aside) readAt = -Infinity;
    [count, now] = [b.set_aside, live.now];
    setText(state, b.state.text, b.state.tone);
    setText(about, [b.state.detail, b.waiting && b.max && !b.unknown && `Room for ${b.max.toLocaleString("en")}.`].filter(Boolean).join(" "));
    const lost = b.lost && `Redis has lost ${plural(b.lost, "accepted write")}, last ${between(b.lost_at, live.now)} ago`;
    setText(notes, [lost, b.held_up && `Held up: ${b.held_up}`, ...(b.warnings ?? [])].filter(Boolean).join("\n"));
    setText(heading, `${plural(count, "write")} set aside${count > wanted ? ", the oldest first" : ""}`);
    aside.hidden = !count || b.unknown;
    more.hidden = count <= wanted;
    foldAside(count > 0);
    if (aside.open && !aside.hidden && performance.now() - readAt > READ_EVERY) await read();
    showRows(aside.hidden ? [] : writes.map((write) => ({ write, act, live })));
  }
  return { node: el("div", "journal", el("div", "row", name(journal), state, about), notes, aside), update };
}

const showJournals = keyedList(byId("journals"), ({ backlog }) => backlog.name, journalView);

export function showWrites(live) {
  byId("writes").hidden = !live.journals.length;
  showJournals(live.journals.map((backlog) => ({ backlog, live })));
}
