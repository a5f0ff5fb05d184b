// Charts, tables and tooltips for reports and the workbench. Data reaches the page only as text nodes.
"use strict";

const widgets = {};
const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const utc = ms => new Date(ms).toISOString().slice(0, 23).replace("T", " ");
const fromUtc = text => Date.parse(`${String(text).replace(" ", "T")}${String(text).length > 10 ? "Z" : ""}`);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// plotly would show epoch milliseconds in the browser's own time zone.
function writeTimesInUtc(traces, shapes = []) {
  const text = time => (typeof time === "number" ? utc(time) : time);
  for (const trace of traces) trace.x = trace.x?.map(text);
  for (const shape of shapes) if (shape.xref !== "paper") [shape.x0, shape.x1] = [shape.x0, shape.x1].map(text);
}

function plot(target, traces, layout) {
  if (layout.xaxis?.type === "date") writeTimesInUtc(traces, layout.shapes);
  const axis = { gridcolor: "#eef1f5", zerolinecolor: "#cdd4de", automargin: true, ticklabelstandoff: 4, title: { standoff: 10, font: { size: 12 } } };
  const template = {
    layout: {
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("muted") },
      colorway: [colour("accent"), "#e08a1e", colour("good"), "#8e5bd0", colour("bad"), "#1fa3c4", "#7a8699"],
      // On a touch screen a drag must scroll the page; the toolbar still offers zoom.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      margin: { l: 8, r: 8, t: 28, b: 8 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: "#fff", bordercolor: colour("line"), font: { color: colour("ink") } },
      xaxis: axis,
      yaxis: axis,
    },
  };
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]] };
  return Plotly.react(target, traces, { template, ...layout }, config);
}

widgets.chart = (target, { data, layout }) => {
  target.style.height = `${target.dataset.height}px`;
  plot(target, data, layout);
};

// Empty values sort last, whichever the direction.
function compareValues(left, right, direction) {
  if (left == null || right == null) return (left == null) - (right == null);
  return direction * (left < right ? -1 : left > right ? 1 : 0);
}

function turnSort(heading) {
  const direction = heading.ariaSort === "descending" ? 1 : -1;
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  return direction;
}

function sortTable(heading) {
  const direction = turnSort(heading);
  const valueOf = row => {
    const cell = row.cells[heading.cellIndex];
    return heading.matches(".number") ? (cell.dataset.number ? Number(cell.dataset.number) : null) : cell.textContent;
  };
  const body = heading.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((left, right) => compareValues(valueOf(left), valueOf(right), direction)));
}

// A column is {name, title, tip, values} and any of: `labels`, which its values index; `isTime`; `decimals`; `isSigned`.
const columnValue = (column, row) => (column.labels ? column.labels[column.values[row]] : column.values[row]);

function gridCell(column, row) {
  const value = columnValue(column, row);
  const cell = element("td", { className: column.isNumber ? "number" : "" });
  if (value == null) cell.append(element("span", { className: "muted" }, "n/a"));
  else if (column.isTime) cell.append(utc(value).slice(0, 19));
  else if (column.decimals == null && column.isNumber && value % 1) cell.append(String(Number(value.toPrecision(11))));
  else if (column.decimals == null) cell.append(typeof value === "object" ? JSON.stringify(value) : String(value));
  else cell.append(value.toLocaleString("en", { minimumFractionDigits: column.decimals, maximumFractionDigits: column.decimals }));
  if (column.isSigned && value) cell.classList.add(value > 0 ? "good" : "bad");
  return cell;
}

// A table too long for the document: one page of it is drawn at a time. A click on a row raises "pick".
widgets.grid = (target, { columns, pageRows = 20, isClickable = false }) => {
  const order = columns[0].values.map((_, row) => row);
  const body = element("tbody");
  const position = element("span", { className: "muted push" });
  let first = 0;
  const turn = (text, step) => element("button", { type: "button", onclick: () => show(first + step) }, text);
  const [previous, next] = [turn("Previous", -pageRows), turn("Next", pageRows)];
  const pick = row => {
    const detail = Object.fromEntries(columns.map(column => [column.name, columnValue(column, row)]));
    target.dispatchEvent(new CustomEvent("pick", { detail, bubbles: true }));
  };

  function show(from) {
    first = from;
    const rows = order.slice(first, first + pageRows);
    body.replaceChildren(...rows.map(row =>
      element("tr", { onclick: isClickable ? () => pick(row) : null }, ...columns.map(column => gridCell(column, row)))));
    position.textContent = `${Math.min(first + 1, order.length)}–${first + rows.length} of ${order.length.toLocaleString("en")}`;
    previous.disabled = first === 0;
    next.disabled = first + pageRows >= order.length;
  }

  const headings = columns.map(column => {
    column.isNumber = !column.labels && !column.isTime && column.values.some(value => typeof value === "number");
    const title = element("span", {}, column.title ?? column.name);
    if (column.tip) title.dataset.tip = column.tip;
    const heading = element("th", { className: column.isNumber ? "number" : "" }, title);
    heading.onclick = event => {
      event.stopPropagation();
      const direction = turnSort(heading);
      order.sort((left, right) => compareValues(columnValue(column, left), columnValue(column, right), direction));
      show(0);
    };
    return heading;
  });
  const head = element("thead", {}, element("tr", {}, ...headings));
  const table = element("table", { className: isClickable ? "sortable clickable" : "sortable" }, head, body);
  target.replaceChildren(
    element("div", { className: "scroll" }, table),
    element("div", { className: "toolbar" }, position, previous, next));
  show(0);
};

const tip = element("div", { className: "tip", role: "tooltip", hidden: true });

function showTip(event) {
  const owner = event.target.closest?.("[data-tip]");
  tip.hidden = !owner;
  if (!owner) return;
  tip.textContent = owner.dataset.tip;
  tip.style.left = "0";
  const box = owner.getBoundingClientRect();
  const fitsBelow = box.bottom + tip.offsetHeight + 12 < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(box.left, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${fitsBelow ? box.bottom + 6 : box.top - tip.offsetHeight - 6}px`;
}

document.addEventListener("DOMContentLoaded", () => {
  document.body.append(tip);
  for (const kind of ["mouseover", "focusin"]) document.addEventListener(kind, showTip);
  document.addEventListener("click", event => {
    const heading = event.target.closest(".sortable th");
    if (heading) sortTable(heading);
  });
  const targets = [...document.querySelectorAll("[data-widget]")];
  for (const target of targets) target.data = JSON.parse(target.firstElementChild.textContent);
  for (const target of targets) widgets[target.dataset.widget](target, target.data);
});
