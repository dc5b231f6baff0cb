// Live updates and chart read-outs. Every page works without them.
"use strict";

const REFRESH_MS = 3000;
const cursors = new WeakMap();

function readings(chart) {
  return [...chart.querySelectorAll("tr[data-x]")];
}

// The values come from the chart's own table. An index of null hides the read-out.
function read(chart, index) {
  const row = index === null ? undefined : readings(chart)[index];
  cursors.set(chart, row ? index : null);
  chart.classList.toggle("reading", Boolean(row));
  const lines = row ? [...row.cells].map((cell) => cell.textContent) : [];
  chart.querySelector(".tip").textContent = lines.join("\n");
  for (const end of row ? ["x1", "x2"] : []) {
    chart.querySelector(".cursor").setAttribute(end, `${row.dataset.x}%`);
  }
}

function onPlot(type, choose) {
  document.addEventListener(type, (event) => {
    const plot = event.target.closest?.(".plot");
    const index = plot ? choose(event, plot, readings(plot.parentNode)) : undefined;
    if (index !== undefined) read(plot.parentNode, index);
  });
}

onPlot("pointermove", (event, plot, rows) => {
  const box = plot.querySelector("line").getBoundingClientRect();
  const x = (100 * (event.clientX - box.left)) / box.width;
  const gaps = rows.map((row) => Math.abs(row.dataset.x - x));
  return gaps.indexOf(Math.min(...gaps));
});
onPlot("pointerout", (event, plot) => (plot.contains(event.relatedTarget) ? undefined : null));
onPlot("focusin", (event, plot, rows) => rows.length - 1);
onPlot("focusout", () => null);
onPlot("keydown", (event, plot, rows) => {
  const last = rows.length - 1;
  const now = cursors.get(plot.parentNode) ?? last;
  const moves = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: last };
  if (event.key === "Escape") return null;
  if (!(event.key in moves) || event.altKey) return undefined;
  event.preventDefault();
  return Math.max(0, Math.min(last, moves[event.key]));
});

// Replacing what someone is using would lose their place.
function inUse(part) {
  const selection = getSelection();
  return (
    part.querySelector(":focus-visible, .reading, details[open]:not([data-open])") ||
    part.querySelector("details[data-open]:not([open])") ||
    (!selection.isCollapsed && selection.containsNode(part, true)) ||
    [...part.querySelectorAll("pre, .scroll")].some((box) => box.scrollTop || box.scrollLeft)
  );
}

async function refresh() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(10 * REFRESH_MS) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok || !page.querySelector("[data-live]")) throw new Error("not the same page");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && !fresh.isEqualNode(part) && !inUse(part)) part.replaceWith(fresh);
  }
}

async function keepFresh() {
  const warning = document.getElementById("offline");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    warning.hidden = await refresh().then(() => true, () => false);
  }
}

if (document.body.dataset.refresh === "on") keepFresh();
