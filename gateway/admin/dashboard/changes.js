// This file is how any change is made: once, and with a message that names it.
import { call, refreshSoon } from "./api.js";
import { byId, el, setText } from "./dom.js";

const DOUBLE_CLICK = 500, SAME_PLACE = 24, TOAST_TIME = 6000, WARNING_TIME = 20000;
let last = { timeStamp: -Infinity }, toastTimer;

// By the second click of a pair, its button may mean the opposite, or another may have taken its place.
// A key press has a detail of 0, and some touch screens never count past 1.
addEventListener("click", (event) => {
  if (!event.detail || !event.target.closest("[data-changes], dialog button")) return;
  const samePlace = Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < SAME_PLACE;
  if (samePlace && (event.detail > 1 || event.timeStamp - last.timeStamp < DOUBLE_CLICK)) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    last = event;
  }
}, { capture: true });

// oneAtATime ignores events while the last one's change is under way.
export function oneAtATime(act) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    await Promise.resolve(act()).finally(() => (busy = false));
  };
}

export function changeButton(label, act, className = "small") {
  const button = el("button", className, label);
  button.dataset.changes = "";
  button.addEventListener("click", oneAtATime(act));
  return button;
}

export function toast(text, tone) {
  setText(byId("toast"), text, tone).hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), tone === "good" ? TOAST_TIME : WARNING_TIME);
}

byId("toast").addEventListener("click", () => getSelection().isCollapsed && (byId("toast").hidden = true));

export function showFailure(error) {
  toast(error.status ? error.message : "The server did not answer, so the change may not have been made.", "bad");
}

// change reports whether the server accepted it. describe turns the server's answer into the message.
export async function change(describe, method, path, body) {
  try {
    const result = await call(method, path, body);
    toast(describe(result), result.fleet_wide === false || result.caveat ? "warn" : "good");
    return true;
  } catch (error) {
    showFailure(error);
    return false;
  } finally {
    refreshSoon();
  }
}

// saying names a change, before the server's word on how far it has reached. After a caveat it does not say that it was made.
export const saying = (done, asked = done) => (result) => `${result.caveat ? `${asked}:` : `${done}.`} ${result.message}`;

// confirmed asks before a change that takes something from clients.
export function confirmed(title, text, verb) {
  const dialog = byId("warning");
  setText(byId("warning-title"), title);
  setText(byId("warning-text"), text);
  setText(byId("go-on"), verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}
