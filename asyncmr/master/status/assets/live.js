// Keeps a page current by fetching it again and changing only what differs,
// so that focus, selection, scrolling and an open menu stay as they are.
const LEAST_PAUSE_MS = 1000, MOST_PAUSE_MS = 10000, TIMEOUT_MS = 10000;
// The pause is this many times what an answer took, which bounds the master's share of the work.
const PAUSE_FACTOR = 50;
const main = document.querySelector("main");
const connection = document.getElementById("connection");

const identity = (node) => `${node.nodeName} ${node.id || node.dataset?.part || ""}`;

// Whether a change was put off, since it would have taken the selection away.
let isBehind = false;

function isHeld(node) {
  const selection = getSelection();
  const log = selection.isCollapsed ? null : selection.anchorNode.parentElement?.closest("pre");
  const held = Boolean(log) && (node.contains(log) || log.contains(node));
  isBehind ||= held;
  return held;
}

function patchText(old, text) {
  if (old.data === text) return;
  if (text.startsWith(old.data)) old.appendData(text.slice(old.length));
  else if (!isHeld(old)) old.data = text;
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return patchText(old, fresh.data);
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
  if (!isHeld(node)) node.remove();
  return next;
}

// A link that has the focus keeps it when its row moves, even to another table.
function patchKeepingFocus(fresh) {
  const href = document.activeElement?.getAttribute("href");
  isBehind = false;
  patch(main, fresh);
  if (href && document.activeElement.getAttribute("href") !== href) {
    document.activeElement.blur();
    main.querySelector(`a[href="${CSS.escape(href)}"]`)?.focus({ preventScroll: true });
  }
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
      patchKeepingFocus(fresh.querySelector("main"));
      document.title = fresh.title;
      show("live", "Live");
    } catch {
      show("bad", "The master does not answer");
    }
  }
  if (main.hasAttribute("data-live") || isBehind) setTimeout(refresh, pause);
  else show("", "");
}

addEventListener("keydown", (event) => {
  const menu = main.querySelector(".actions details[open]");
  if (event.key === "Escape" && menu) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});

if (main.hasAttribute("data-live")) {
  show("live", "Live");
  setTimeout(refresh, LEAST_PAUSE_MS);
}
