import { byId, setText } from "./dom.js";

// Two gateways mounted on one host keep their tokens apart.
const TOKEN_KEY = `snowshed-token ${location.pathname}`;
const READ_TIMEOUT = 4000, CHANGE_TIMEOUT = 35000, TOAST_TIME = 6000;

export const hasToken = () => Boolean(sessionStorage.getItem(TOKEN_KEY));

export const keepToken = (token) => sessionStorage.setItem(TOKEN_KEY, token.replace(/[^ -~]/g, ""));

// A fragment is never sent to a server. This takes it out of the address bar too.
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  // A base64 token's "+" is not a space.
  keepToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token"));
  history.replaceState(null, "", location.pathname + location.search);
}

// An error that the server gave has a status.
export async function call(method, path, body) {
  const response = await fetch(`api/${path}`, {
    method,
    headers: { ...(hasToken() && { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` }), ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(method === "GET" ? READ_TIMEOUT : CHANGE_TIMEOUT),
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? `The server answered ${response.status}.`), { status: response.status });
}

let toastTimer;

function toast(text, tone) {
  setText(byId("toast"), text, tone).hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), TOAST_TIME);
}

export const refreshSoon = () => dispatchEvent(new Event("refresh"));

export async function change(method, path, body) {
  try {
    const result = await call(method, path, body);
    toast(result.message, result.fleet_wide === false ? "warn" : "good");
  } catch (error) {
    toast(error.status ? error.message : "The server did not answer, so the change may not have been made.", "bad");
  }
  refreshSoon();
}

export const setControl = (control) => change("POST", "controls", control);

export const clearControl = ({ kind, target }) => change("DELETE", `controls?${new URLSearchParams({ kind, target })}`);

export const inForce = (live, { kind, target }) => live.controls.some((c) => c.kind === kind && c.target === target);
