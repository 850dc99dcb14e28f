import { call, hasToken, keepToken, takeTokenFromAddress } from "./api.js";
import { showBackends } from "./backends.js";
import { showCache } from "./cache.js";
import { showClients } from "./clients.js";
import { showControls } from "./controls.js";
import { byId, setText } from "./dom.js";
import { chosenInstance, showFleet } from "./fleet.js";
import { showIdentity } from "./identity.js";
import { showOverview } from "./overview.js";
import "./purge.js";
import { showRooms } from "./rooms.js";
import { routeQuery, showRoutes } from "./routes.js";
import { showWrites } from "./writes.js";

const REFRESH_EVERY = 1000;
let lastHeard, timer, newest = 0;

function show(live) {
  lastHeard = new Date();
  byId("sign-in").hidden = byId("trouble").hidden = true;
  byId("board").hidden = false;
  byId("board").classList.remove("lost");
  setText(byId("connection"), live.can_change ? "Live" : "Live, read-only: no token is configured", "good");
  for (const part of [showOverview, showFleet, showRooms, showWrites, showBackends, showRoutes, showControls, showClients, showIdentity, showCache]) part(live);
  for (const button of document.querySelectorAll("[data-changes]")) button.disabled = !live.can_change;
}

function askForToken() {
  byId("board").hidden = byId("trouble").hidden = true;
  byId("sign-in").hidden = false;
  setText(byId("connection"), "Locked", "");
  setText(byId("sign-in-hint"), hasToken() ? "That token was refused. Try another." : "It is kept in this tab only.");
  document.title = "Snowshed";
  byId("token").focus();
}

function showTrouble(error) {
  const age = lastHeard ? ` What you see is from ${lastHeard.toLocaleTimeString()}.` : "";
  setText(byId("trouble"), [403, 429].includes(error.status) ? `Refused: ${error.message}.` : `The server is not answering.${age} Trying again…`).hidden = false;
  byId("board").classList.add("lost");
  setText(byId("connection"), "Disconnected", "bad");
  document.title = "Disconnected · Snowshed";
}

// A refresh supersedes any that is under way. A hidden tab asks for nothing.
async function refresh() {
  clearTimeout(timer);
  const turn = ++newest, query = new URLSearchParams({ ...routeQuery(), instance: chosenInstance() });
  const { live, error } = await call("GET", `live?${query}`).then((live) => ({ live }), (error) => ({ error }));
  if (turn !== newest) return;
  if (error?.status === 401) return askForToken();
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_EVERY);
  if (error) showTrouble(error);
  else show(live);
}

function start() {
  takeTokenFromAddress();
  refresh();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value);
  byId("token").value = "";
  refresh();
});
addEventListener("refresh", refresh);
addEventListener("hashchange", start);
document.addEventListener("visibilitychange", refresh);
start();
