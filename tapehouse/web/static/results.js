// The selection of runs, which outlasts paging, filtering and reloading.
"use strict";

const selection = document.getElementById("selection");
const chosen = new Set(JSON.parse(sessionStorage.getItem("chosen runs")));

function showSelection() {
  sessionStorage.setItem("chosen runs", JSON.stringify([...chosen]));
  for (const box of document.querySelectorAll("#runs input")) box.checked = chosen.has(box.value);
  for (const button of selection.querySelectorAll("button")) button.disabled = chosen.size < (button.dataset.least ?? 1);
  document.getElementById("selected").textContent = `${chosen.size} selected`;
  document.getElementById("chosen").replaceChildren(
    ...[...chosen].map(value => element("input", { type: "hidden", name: "run", value })));
}

if (selection) {
  document.getElementById("runs").onchange = ({ target }) => {
    chosen[target.checked ? "add" : "delete"](target.value);
    showSelection();
  };
  document.getElementById("clear").onclick = () => {
    chosen.clear();
    showSelection();
  };
  showSelection();
}
