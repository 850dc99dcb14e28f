import { change, changeButton, saying } from "./changes.js";
import { block, blockLasting } from "./controls.js";
import { byId, el, fold, keyedList, name, setText } from "./dom.js";
import { count, millis, plural, timeLeft } from "./numbers.js";

const unblock = (client) => change(saying(`Unblocked ${client}`, `Unblock ${client}`), "DELETE", `blocks?${new URLSearchParams({ client })}`);

const lift = ({ client, limit }) => change(saying(`Lifted the ban of ${client} under ${limit}`), "DELETE", `bans?${new URLSearchParams({ limit, client })}`);

const ONLY_CLIENT = "It is the only client in sight. If it is your load balancer, this refuses everybody; list it in trusted_proxies instead.";

// row is a client's name with a line of detail beneath it.
function row(client, button, describe) {
  const detail = el("div", "muted");
  return {
    node: el("li", "client", name(client), detail, button),
    update: (item) => setText(detail, describe(item).filter(Boolean).join(" · ")),
  };
}

function clientRow({ client: { name: client } }) {
  let blocked, warning;
  const button = changeButton("", () => (blocked ? unblock(client) : block(client, warning)));
  return row(client, button, ({ client: c, live }) => {
    const facts = [
      c.requests && plural(c.requests, "request"),
      c.refused && `${count(c.refused)} refused`,
      c.would_refuse && `${count(c.would_refuse)} would be refused${c.limit ? ` by the limit ${c.limit}` : ""}`,
      c.backend_ns && `${millis(c.backend_ns / 1e6)} of backend time`,
    ].filter(Boolean);
    blocked = live.blocks.some((b) => b.client === client);
    warning = `Lately: ${facts.join(", ")}. ${live.clients.length === 1 && client.startsWith("ip:") ? ONLY_CLIENT : ""}`;
    setText(button, blocked ? "Unblock" : `Block${blockLasting().words}`);
    return facts;
  });
}

const blockRow = ({ block: { client } }) =>
  row(client, changeButton("Unblock", () => unblock(client)), ({ block: b, live }) => ["blocked", timeLeft(b.until, live)]);

const banRow = ({ ban }) =>
  row(ban.client, changeButton("Lift", () => lift(ban)), ({ ban: b, live }) => [`${b.shadow ? "would be banned" : "banned"} by ${b.limit}`, timeLeft(b.until, live)]);

const showTop = keyedList(byId("clients"), ({ client }) => client.name, clientRow);
const showBlocks = keyedList(byId("blocks"), ({ block: b }) => b.client, blockRow);
const showBans = keyedList(byId("bans"), ({ ban }) => `${ban.client}\n${ban.limit}\n${ban.shadow}`, banRow);
const foldRefused = fold(byId("refused"));

const counted = (shown, all, noun) => all > 0 && plural(all, noun) + (shown.length < all ? ` (${shown.length} shown)` : "");

export function showClients(live) {
  showTop(live.clients.map((client) => ({ client, live })));
  showBlocks(live.blocks.map((b) => ({ block: b, live })));
  showBans(live.bans.map((ban) => ({ ban, live })));
  const counts = [counted(live.blocks, live.all_blocks, "block"), counted(live.bans, live.all_bans, "ban")].filter(Boolean);
  setText(byId("refused-count"), counts.join(", "));
  byId("refused").hidden = !counts.length;
  foldRefused(live.all_blocks > 0); // bans come and go by themselves
}
