// Strings enter the page only as text nodes, and the Content-Security-Policy refuses any other way.

export const byId = (id) => document.getElementById(id);

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Leaving equal text alone keeps the reader's selection.
export function setText(node, text, tone) {
  if (node.textContent !== text) node.textContent = text;
  if (tone !== undefined) node.dataset.tone = tone;
  return node;
}

export const pill = (text, tone) => setText(el("span", "pill"), text, tone);

export const terms = (pairs) => pairs.map(([name, value]) => el("div", "", el("dt", "", name), el("dd", "", value)));

// name isolates a user's text, so that right-to-left letters in it cannot reorder the line.
export const name = (text) => el("bdi", "name", text);

// fold opens a <details> when something goes wrong, and closes it afterwards. In between, it is the reader's.
export function fold(details) {
  let was = false;
  return (wrong) => {
    if (wrong !== was) details.open = was = wrong;
  };
}

// A finger does not hover, so a touch holds the lists still for a while.
const HELD_BY_TOUCH = 8000;
let touchedAt = -Infinity;
addEventListener("touchstart", () => (touchedAt = performance.now()), { passive: true });

// keyedList keeps one view for each key, so that a refresh never replaces a
// button between press and release. Nothing is reordered under the pointer.
export function keyedList(parent, keyOf, create) {
  let views = new Map();
  return (items) => {
    const next = new Map(items.map((item) => [keyOf(item), views.get(keyOf(item)) ?? create(item)]));
    for (const [key, view] of views) if (!next.has(key)) view.node.remove();
    views = next;
    const still = performance.now() - touchedAt < HELD_BY_TOUCH || parent.matches(":hover, :has(:focus-visible)");
    items.forEach((item, i) => {
      const view = views.get(keyOf(item));
      view.update(item);
      if (!view.node.isConnected || (!still && parent.children[i] !== view.node)) {
        parent.insertBefore(view.node, still ? null : parent.children[i] ?? null);
      }
    });
  };
}
