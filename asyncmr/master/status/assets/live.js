// Keeps a page current by fetching it again and changing only what differs,
// so that focus, selection, scrolling and an open menu stay as they are.
const LEAST_PAUSE_MS = 1000, MOST_PAUSE_MS = 10000, TIMEOUT_MS = 10000;
// The pause is this many times what an answer took, which bounds the master's share of the work.
const PAUSE_FACTOR = 50;
const main = document.querySelector("main");
const connection = document.getElementById("connection");

const identity = (node) => `${node.nodeName} ${node.id || node.dataset?.part || ""}`;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // Each new child takes the next old one of its identity. Nothing is moved, since that would take its focus.
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = next;
    while (child.nodeType === Node.ELEMENT_NODE && match && identity(match) !== identity(child)) {
      match = match.nextSibling;
    }
    if (match && identity(match) === identity(child)) {
      while (next !== match) next = removed(next);
      patch(match, child);
      next = match.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) next = removed(next);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function show(state, text) {
  connection.className = state;
  if (connection.textContent !== text) connection.textContent = text;
}

async function refresh() {
  let pause = LEAST_PAUSE_MS;
  if (!document.hidden) {
    try {
      const began = performance.now();
      const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (response.status === 401 || response.status === 404) return location.reload();
      if (!response.ok) throw new Error(response.statusText);
      const text = await response.text();
      pause = Math.min(MOST_PAUSE_MS, Math.max(pause, PAUSE_FACTOR * (performance.now() - began)));
      const fresh = new DOMParser().parseFromString(text, "text/html");
      patch(main, fresh.querySelector("main"));
      document.title = fresh.title;
      show("live", "Live");
    } catch {
      show("bad", "The master does not answer");
    }
  }
  if (main.hasAttribute("data-live")) setTimeout(refresh, pause);
  else show("", "");
}

if (main.hasAttribute("data-live")) {
  show("live", "Live");
  setTimeout(refresh, LEAST_PAUSE_MS);
}
