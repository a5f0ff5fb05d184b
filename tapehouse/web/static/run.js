// The Run page: the fields of the chosen kind of job, the picker of settings to vary, and the offer to save edits.
"use strict";

function setUpRun(form) {
  const [path, values, varied] = ["path", "values", "varied"].map(id => document.getElementById(id));
  const changed = () => form.dispatchEvent(new Event("input"));

  function showMode() {
    for (const part of form.querySelectorAll("[data-modes]")) part.hidden = !part.dataset.modes.includes(form.elements.mode.value);
  }

  async function listPaths() {
    const body = new FormData(form);
    body.set("preview", "1");
    const { paths = {} } = await (await request("/run/paths", body)).json();
    const options = Object.entries(paths).map(([name, value]) => new Option(`now ${value || "not set"}`, name));
    document.getElementById("paths").replaceChildren(...options);
  }

  function add() {
    if (!path.value.trim() || !values.value.trim()) return (path.value.trim() ? values : path).focus();
    const start = `${path.value.trim()}=`;
    const twin = [...varied.querySelectorAll("input")].find(input => input.value.startsWith(start));
    if (twin && !confirm(`Replace ${twin.value}?`)) return;
    twin?.parentNode.remove();
    const input = element("input", { name: "vary", value: start + values.value.trim(), className: "grow", ariaLabel: "Varied" });
    const remove = element("button", { type: "button", className: "link danger" }, "Remove");
    const row = varied.appendChild(element("div", { className: "toolbar" }, input, remove));
    remove.onclick = () => (row.remove(), changed());
    path.value = values.value = "";
    changed();
  }

  path.onfocus = listPaths;
  document.getElementById("add").onclick = add;
  path.onkeydown = values.onkeydown = event => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    add();
  };
  for (const button of form.querySelectorAll(".tick-all")) {
    button.onclick = () => {
      const boxes = [...button.closest(".group").querySelectorAll("input:enabled")];
      const isTicking = boxes.some(box => !box.checked);
      for (const box of boxes) box.checked = isTicking;
      changed();
    };
  }
  form.addEventListener("input", showMode);
  showMode();
}

function offerToSave(form) {
  const dialog = document.getElementById("edited");
  const settings = () => JSON.stringify([...new FormData(form)].filter(([name]) => /^(from$|to$|set\.)/.test(name)));
  const saved = settings();
  for (const button of dialog.querySelectorAll("button")) button.onclick = () => dialog.close();
  form.addEventListener("submit", event => {
    if (event.submitter.id !== "start" || settings() === saved) return;
    event.preventDefault();
    event.stopPropagation();
    dialog.showModal();
  });
}

if (document.forms.run) {
  setUpRun(document.forms.run);
  offerToSave(document.forms.run);
}
