// Two gateways mounted on one host keep their tokens apart.
const TOKEN_KEY = `snowshed-token ${location.pathname}`;
const READ_TIMEOUT = 4000, CHANGE_TIMEOUT = 35000;

export const hasToken = () => Boolean(sessionStorage.getItem(TOKEN_KEY));

// keepToken takes a token, or an address that ends in one.
export function keepToken(text) {
  const [, fragment] = text.trim().match(/#(token=.*)/) ?? [];
  // A base64 token's "+" is not a space.
  const token = fragment ? new URLSearchParams(fragment.replaceAll("+", "%2B")).get("token") : text.trim();
  sessionStorage.setItem(TOKEN_KEY, token.replace(/[^ -~]/g, ""));
}

// A fragment is never sent to a server. This takes it out of the address bar too.
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  keepToken(location.hash);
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

export const refreshSoon = () => dispatchEvent(new Event("refresh"));
