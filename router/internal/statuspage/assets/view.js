// Building blocks. All text goes into the page as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

// el("span.a.b", child, ...) makes an element. Children are nodes or text; false is skipped.
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child !== false && child != null));
  return node;
}

const drawn = new WeakMap();

// draw replaces a node's children only when their data has changed, so that a selection
// or the keyboard focus survives a refresh.
export function draw(node, data, build) {
  const key = JSON.stringify(data);
  if (drawn.get(node) === key) return;
  drawn.set(node, key);
  node.replaceChildren(...[build()].flat().filter(Boolean));
}

export function duration(seconds) {
  if (seconds >= 9.95) return `${seconds.toFixed(0)} s`;
  if (seconds >= 0.9995) return `${seconds.toFixed(1)} s`;
  if (seconds < 0.00005) return "<0.1 ms";
  return `${(seconds * 1000).toFixed(seconds >= 0.00995 ? 0 : 1)} ms`;
}

export const number = (value) => value.toLocaleString("en-US");
export const percent = (share) => `${100 * Math.max(0, Math.min(1, share || 0))}%`;
export const words = (name) => name.replaceAll("_", " ");

// Keys last as long as the tab.
export function authorization(name) {
  const key = sessionStorage.getItem(name);
  return key ? { Authorization: `Bearer ${key}` } : {};
}

export async function errorMessage(reply) {
  const body = await reply.json().catch(() => null);
  return body?.error?.message ?? `The router answered ${reply.status}.`;
}
