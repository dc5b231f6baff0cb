// Keep a page up to date in place, and show its data's age. Every page works without this.
"use strict";

const REFRESH_MS = 3000;
const TIMEOUT_MS = 30000;
// A page says that it is out of date once it has had no answer for this long.
const LATE_MS = 12000;
const SILENT = "The dashboard is not answering. This page keeps trying.";

// ---- Updating in place ----
//
// Nodes are edited and not replaced, so they keep their focus, selection, scrolling and open
// state. A node with an `id` or a `data-key` is only ever paired with one that has the same.
// The content of a node with `data-scripted` belongs to a script, and is left alone.

function identity(node) {
  return node.id || node.dataset?.key;
}

function likeness(node) {
  const detail = node.getAttribute?.("href") ?? node.getAttribute?.("class") ?? "";
  return identity(node) ? `${node.nodeName}#${identity(node)}` : `${node.nodeName} ${detail}`;
}

// Returns, for each of `fresh`, the node of `old` that is to become it, if there is one.
function pair(old, fresh) {
  const pairs = new Map();
  const free = new Set(old);
  for (const name of [likeness, (node) => (identity(node) ? node : node.nodeName)]) {
    const candidates = Map.groupBy(free, name);
    for (const node of fresh) {
      const found = pairs.has(node) ? null : candidates.get(name(node))?.shift();
      if (found) pairs.set(node, found);
      free.delete(found);
    }
  }
  return pairs;
}

// Moving a node would take the focus and the selection from it.
function isInUse(node) {
  const { anchorNode, focusNode } = getSelection();
  return [document.activeElement, anchorNode, focusNode].some((one) => node.contains(one));
}

// Replace only what differs, so that a selection in the rest of the text stays.
function updateText(old, text) {
  const was = old.data;
  const most = Math.min(was.length, text.length);
  let [start, end] = [0, 0];
  while (start < most && was[start] === text[start]) start++;
  while (end < most - start && was.at(-1 - end) === text.at(-1 - end)) end++;
  old.replaceData(start, was.length - start - end, text.slice(start, text.length - end));
}

function updateAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function update(old, fresh) {
  if (old.isEqualNode(fresh) || old.dataset?.scripted !== undefined) return;
  if (old instanceof CharacterData) return updateText(old, fresh.data);
  updateAttributes(old, fresh);
  const children = [...fresh.childNodes];
  const pairs = pair(old.childNodes, children);
  const kept = new Set(pairs.values());
  for (const node of [...old.childNodes]) if (!kept.has(node)) node.remove();
  let next = old.firstChild;
  for (const child of children) {
    const node = pairs.get(child) ?? child;
    // The nodes that this passes over are moved behind it, each in its turn.
    if (node !== child && isInUse(node) && comesBefore(next, node)) next = node;
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
    if (node !== child) update(node, child);
  }
}

function comesBefore(first, node) {
  return first?.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
}

function show(page) {
  const boxes = [...document.querySelectorAll("pre, .scroll")];
  const scrolled = boxes.map((box) => [box, box.scrollLeft, box.scrollTop]);
  const chosen = [...document.querySelectorAll("select")].map((list) => [list, list.value]);
  document.title = page.title;
  update(document.body, page.body);
  for (const [list, value] of chosen) {
    if ([...list.options].some((one) => one.value === value)) list.value = value;
  }
  // A box that had to be moved has lost its position.
  for (const [box, left, top] of scrolled) {
    if (box.scrollLeft !== left || box.scrollTop !== top) box.scrollTo(left, top);
  }
  document.dispatchEvent(new Event("updated"));
}

// ---- Asking again, and the age ----

const isLive = document.body.dataset.refresh === "on";
let answeredAt = Date.now();
let askedAt = answeredAt;
let failure = null; // why the last update did not come

function showAge() {
  const waited = Date.now() - answeredAt;
  // The server says how old the data was, so its clock need not agree with this one.
  const seconds = Math.round(waited / 1000 + Number(document.body.dataset.age));
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"];
  const isLate = failure !== null || (askedAt > answeredAt && Date.now() - askedAt > LATE_MS);
  const state = isLate ? "Not up to date. " : isLive ? "" : "Paused. ";
  const age = document.getElementById("age");
  const what = document.getElementById("error") ? "Checked" : "Data from";
  age.textContent = `${state}${what} ${Math.floor(seconds / size)} ${unit} ago`;
  age.className = isLate ? "toned warn" : "";
  const [notice, cause] = [document.getElementById("offline"), failure ?? SILENT];
  notice.hidden = !isLate;
  if (notice.lastChild.textContent !== cause) notice.lastChild.textContent = cause;
}

// Returns null once the page is up to date, and otherwise the reason why it is not.
async function refresh() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  // One of the dashboard's error pages is an answer too. A proxy's own page is not.
  if (!page.body.dataset.refresh) return SILENT;
  // The store may be back soon, so a page keeps what the reader was looking at.
  if (reply.status === 503 && !document.getElementById("error")) {
    return `${page.querySelector("h1").textContent}. ${page.querySelector("#error p").textContent}`;
  }
  show(page);
  answeredAt = Date.now();
  return null;
}

// Wait for the next update, which is due at once when the page comes back into view.
function pause() {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, REFRESH_MS);
  });
}

async function keepFresh() {
  for (;;) {
    await pause();
    if (document.hidden) continue;
    askedAt = Date.now();
    failure = await refresh().catch(() => SILENT);
    showAge();
  }
}

showAge();
setInterval(showAge, 1000);
if (isLive) keepFresh();
