import { call } from "./api.js";
import { change, changeButton, confirmed } from "./changes.js";
import { byId, el, fold, keyedList, name, pill, setText } from "./dom.js";
import { between, plural, span } from "./numbers.js";

// The list of what was set aside is read from Redis, so only when its count changes, or now and then.
const LISTED = 10, READ_EVERY = 10000;
const DROPPED = "They were accepted, and will never be applied. This cannot be undone.";

// resolveButtons acts on one write of a journal, or without one on all that are set aside.
function resolveButtons(journal, write) {
  const body = write ? { journal, ids: [write.id] } : { journal, all: true }, all = write ? "" : " all";
  const resolve = (verb, done) => change(({ writes }) => `${done} ${write?.target || plural(writes, "write")} of ${journal}.`, "POST", `journals/${verb}`, body);
  const drop = async () => (await confirmed(`Drop ${write ? write.target || "this write" : `all that ${journal} has set aside`}?`, DROPPED, "Drop")) && resolve("drop", "Dropped");
  return [changeButton(`Retry${all}`, () => resolve("retry", "Retrying")), changeButton(`Drop${all}`, drop)];
}

function writeRow({ write, journal }) {
  const detail = el("div", "muted");
  return {
    node: el("li", "row", el("div", "grow", name(write.target || "unreadable"), detail), ...resolveButtons(journal, write)),
    update: ({ live }) => setText(detail, [write.reason, write.detail, `accepted ${between(write.stored_at, live.now)} ago`].filter(Boolean).join(" · ")),
  };
}

function journalView({ backlog: { name: journal } }) {
  const waiting = pill(""), about = el("span", "muted grow"), notes = el("p", "remarks"), heading = el("summary"), list = el("ul", "list");
  const aside = el("details", "", heading, list, el("div", "row", el("span", "grow"), ...resolveButtons(journal)));
  const showRows = keyedList(list, ({ write }) => write.id, writeRow), foldAside = fold(aside);
  let writes = [], readAt = 0, readCount = 0;

  async function read(count) {
    [readAt, readCount] = [performance.now(), count];
    try {
      writes = count ? await call("GET", `journals/set-aside?${new URLSearchParams({ journal, limit: LISTED })}`) : [];
      list.dataset.empty = "";
    } catch (error) {
      [writes, list.dataset.empty] = [[], `They cannot be listed just now: ${error.message}`];
    }
  }

  async function update({ backlog: b, live }) {
    setText(waiting, b.waiting ? `${b.waiting.toLocaleString("en")} waiting` : "none waiting", b.waiting ? "warn" : "good");
    setText(about, b.waiting ? `the oldest for ${span(b.age_ns / 1e9)}${b.max ? ` · room for ${b.max.toLocaleString("en")}` : ""}` : "");
    const lost = b.lost && `Redis has lost ${plural(b.lost, "accepted write")}, last ${between(b.lost_at, live.now)} ago`;
    setText(notes, [lost, b.held_up && `Held up: ${b.held_up}`, ...(b.warnings ?? [])].filter(Boolean).join("\n"));
    setText(heading, `${plural(b.set_aside, "write")} set aside${b.set_aside > LISTED ? `, the oldest ${LISTED} shown` : ""}`);
    aside.hidden = !b.set_aside;
    foldAside(b.set_aside > 0);
    if (b.set_aside !== readCount || (aside.open && performance.now() - readAt > READ_EVERY)) await read(b.set_aside);
    showRows(writes.map((write) => ({ write, journal, live })));
  }
  return { node: el("div", "journal", el("div", "row", name(journal), waiting, about), notes, aside), update };
}

const showJournals = keyedList(byId("journals"), ({ backlog }) => backlog.name, journalView);

export function showWrites(live) {
  byId("writes").hidden = !live.journals.length;
  showJournals(live.journals.map((backlog) => ({ backlog, live })));
}
