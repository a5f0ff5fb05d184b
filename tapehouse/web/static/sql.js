// The SQL editor: run, cancel, download and chart.
"use strict";

const byId = id => document.getElementById(id);
const editor = byId("editor");
const text = editor.elements.sql;
let queryId, columns = [];

async function ask(action, use) {
  const body = new FormData(editor);
  body.set("query_id", queryId = crypto.randomUUID());
  const setBusy = isBusy => {
    byId("query").disabled = byId("download").disabled = isBusy;
    byId("cancel").disabled = !isBusy;
  };
  showProblem(editor, "");
  setBusy(true);
  try {
    await use(await request(action, body));
  } catch (error) {
    byId("result").hidden = true;
    showProblem(editor, error.message);
  } finally {
    setBusy(false);
  }
}

async function showResult(response) {
  const result = await response.json();
  columns = result.columns;
  byId("result").hidden = false;
  byId("remark").textContent = result.remark;
  widgets.grid(byId("rows"), { columns });
  const options = () => columns.map(({ name }, index) => new Option(name, index));
  byId("chart-x").replaceChildren(...options());
  byId("chart-y").replaceChildren(...options().filter(option => columns[option.value].isNumber));
  byId("chart-y").selectedIndex = byId("chart-y").length - 1;
  drawChart();
}

function drawChart() {
  const kind = byId("chart-kind").value;
  const [x, y] = ["chart-x", "chart-y"].map(id => columns[byId(id).value]);
  byId("chart").hidden = !kind || !y;
  if (byId("chart").hidden) return;
  // plotly reads tags in labels.
  const label = value => (typeof value === "string" ? element("i", {}, value).innerHTML : value);
  const trace = { x: x.values.map(label), y: y.values, ...(kind === "bar" ? { type: "bar" } : { mode: kind }) };
  plot(byId("chart"), [trace], { yaxis: { title: { text: label(y.name) } } });
}

async function save(response) {
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: "query.csv" }).click();
  URL.revokeObjectURL(href);
}

function edited() {
  text.dispatchEvent(new Event("input", { bubbles: true }));
  text.focus();
}

byId("query").onclick = () => ask("/sql/query", showResult);
byId("download").onclick = () => ask("/sql/download", save);
byId("cancel").onclick = () => request("/sql/cancel", new URLSearchParams({ query_id: queryId }));
// A query that nobody waits for would keep the warehouse locked.
addEventListener("pagehide", () => byId("cancel").disabled || navigator.sendBeacon("/sql/cancel", new URLSearchParams({ query_id: queryId })));
for (const id of ["chart-kind", "chart-x", "chart-y"]) byId(id).onchange = drawChart;
byId("examples").onchange = ({ target }) => {
  [text.value, target.value] = [target.value || text.value, ""];
  edited();
};
document.querySelector(".schema").onclick = ({ target }) => {
  if (!target.dataset.insert) return;
  text.setRangeText(target.dataset.insert, text.selectionStart, text.selectionEnd, "end");
  edited();
};
text.onkeydown = event => event.key === "Enter" && (event.ctrlKey || event.metaKey) && byId("query").click();
text.oninput = () => localStorage.setItem("query", text.value);
text.value = localStorage.getItem("query") ?? text.value;
