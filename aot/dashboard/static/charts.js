// Read a chart's values by pointer or by keyboard. They come from the chart's own table.
"use strict";

// The row that each chart shows. It is a row and not an index, because updates add and drop rows.
const cursors = new WeakMap();

function readings(chart) {
  return [...chart.querySelectorAll("tr[data-x]")];
}

// With no row, this hides the read-out.
function read(chart, row) {
  cursors.set(chart, row);
  const tip = chart.querySelector(".tip");
  const text = row ? [...row.cells].map((cell) => cell.textContent).join("\n") : "";
  if (tip.textContent !== text) tip.textContent = text;
  for (const end of row ? ["x1", "x2"] : []) {
    chart.querySelector(".cursor").setAttribute(end, `${row.dataset.x}%`);
  }
}

// `choose` returns a row, null to hide the read-out, or undefined to leave it.
function onPlot(type, choose) {
  document.addEventListener(type, (event) => {
    const plot = event.target.closest?.(".plot");
    const row = plot ? choose(event, plot, readings(plot.parentNode)) : undefined;
    if (row !== undefined) read(plot.parentNode, row);
  });
}

onPlot("pointermove", (event, plot, rows) => {
  const box = plot.querySelector("line").getBoundingClientRect();
  const x = (100 * (event.clientX - box.left)) / box.width;
  const gaps = rows.map((row) => Math.abs(row.dataset.x - x));
  return rows[gaps.indexOf(Math.min(...gaps))];
});
onPlot("pointerout", (event, plot) => (plot.contains(event.relatedTarget) ? undefined : null));
onPlot("focusin", (event, plot, rows) => rows.at(-1));
onPlot("focusout", () => null);
onPlot("keydown", (event, plot, rows) => {
  const last = rows.length - 1;
  const now = rows.indexOf(cursors.get(plot.parentNode) ?? rows[last]);
  const moves = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: last };
  if (event.key === "Escape") return null;
  if (!(event.key in moves) || event.altKey) return undefined;
  event.preventDefault();
  return rows[Math.max(0, Math.min(last, moves[event.key]))];
});

document.addEventListener("updated", () => {
  for (const chart of document.querySelectorAll(".chart")) {
    const row = cursors.get(chart);
    read(chart, row?.isConnected ? row : null);
  }
});
