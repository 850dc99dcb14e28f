import { change, changeButton, confirmed, saying } from "./changes.js";
import { block, blockLasting } from "./controls.js";
import { byId, el, fold, keyedList, name, setText } from "./dom.js";
import { count, millis, plural, timeLeft } from "./numbers.js";

const unblock = (client) => change(saying(`Unblocked ${client}`), "DELETE", `blocks?${new URLSearchParams({ client })}`);

// A reset ends a ban. It needs the key itself, which the name of a credential hides.
function liftButton({ client, limit }) {
  const lift = () => change(saying(`Lifted the ban of ${client} under ${limit}`), "DELETE", `usage?${new URLSearchParams({ limit, key: client })}`);
  return client.startsWith("key:") ? "" : changeButton("Lift", lift);
}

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
  let blocked, only;
  const button = changeButton("", async () => {
    if (blocked) await unblock(client);
    else if (!only || (await confirmed(`Block ${client}?`, ONLY_CLIENT, "Block"))) await block(client);
  });
  return row(client, button, ({ client: c, live }) => {
    blocked = live.blocks.some((b) => b.client === client);
    only = live.clients.length === 1 && client.startsWith("ip:");
    setText(button, blocked ? "Unblock" : `Block${blockLasting().words}`);
    return [c.requests && `${count(c.requests)} requests`, c.refused && `${count(c.refused)} refused`, c.backend_ns && `${millis(c.backend_ns / 1e6)} of backend time`];
  });
}

const blockRow = ({ block: { client } }) =>
  row(client, changeButton("Unblock", () => unblock(client)), ({ block: b, live }) => ["blocked", timeLeft(b.until, live)]);

const banRow = ({ ban }) =>
  row(ban.client, liftButton(ban), ({ ban: b, live }) => [`${b.shadow ? "would be banned" : "banned"} by ${b.limit}`, timeLeft(b.until, live)]);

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
