// A click on a trade in the report shows the tape around its entry and exit.
"use strict";

const frame = document.querySelector("iframe");
const dialog = document.getElementById("tape");

async function showTape({ detail: trade }) {
  const { title, panes } = await request(frame.dataset.tape + trade.trade_id)
    .then(response => response.json(), error => ({ title: error.message, panes: [] }));
  const canvases = panes.map(pane =>
    pane.traces ? element("div", { style: "height: 380px" }) : element("p", { className: "muted" }, pane.remark));
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector(".panels").replaceChildren(
    ...panes.map((pane, index) => element("div", {}, element("h3", {}, pane.title), canvases[index])));
  dialog.showModal();
  panes.forEach((pane, index) => pane.traces && plot(canvases[index], pane.traces, { xaxis: { type: "date" } }));
}

const listen = () => frame.contentDocument.addEventListener("pick", showTape);
frame.addEventListener("load", listen);
listen();
