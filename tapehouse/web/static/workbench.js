// What all pages share: forms that post without leaving, their equivalent commands, and live jobs.
"use strict";

const PREVIEW_DELAY_MS = 200;
const POLL_MS = 500;

// Rejects with the server's own words.
async function request(address, body) {
  const response = await fetch(address, body && { method: "POST", body }).catch(() => {
    throw new Error("The workbench does not answer. Is `tapehouse serve` still running?");
  });
  if (response.ok) return response;
  const isExplained = response.headers.get("content-type") === "application/json";
  throw new Error(isExplained ? (await response.json()).error : await response.text());
}

function showProblem(form, message) {
  const problem = form.querySelector(".problem") ?? form.appendChild(element("p", { className: "problem", role: "alert" }));
  Object.assign(problem, { textContent: message, hidden: !message });
  if (message) problem.scrollIntoView({ block: "nearest" });
}

async function submit(event) {
  const [form, button] = [event.target, event.submitter];
  if ((button.getAttribute("formmethod") ?? form.getAttribute("method")) !== "post") return;
  event.preventDefault();
  if (button.dataset.confirm && !confirm(button.dataset.confirm)) return;
  const body = new FormData(form, button);
  button.disabled = true;
  try {
    const reply = await (await request(button.getAttribute("formaction") ?? form.getAttribute("action"), body)).json();
    if (reply.deleted) sessionStorage.removeItem("chosen runs");
    location.assign(reply.location);
  } catch (error) {
    showProblem(form, error.message);
  } finally {
    button.disabled = false;
  }
}

// Asks what the form would do. A form that is not yet complete shows no command, and complains only when it is sent.
function keepPreviewed(form) {
  const [command, remark] = [form.querySelector(".command"), form.querySelector(".remark")];
  let timer, latest;
  async function preview() {
    const body = latest = new FormData(form);
    for (const [name, value] of [...body]) if (value instanceof File) body.set(name, new File([], value.name));
    body.set("preview", "1");
    const reply = await (await request(form.getAttribute("action"), body)).json();
    if (body !== latest) return;
    command.hidden = !reply.command;
    command.firstElementChild.textContent = reply.command ?? "";
    if (remark) remark.textContent = reply.error ?? reply.remark;
  }
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(preview, PREVIEW_DELAY_MS);
  });
  preview();
}

async function followJobs() {
  const fresh = new DOMParser().parseFromString(await (await request(location.href)).text(), "text/html");
  for (const shown of document.querySelectorAll("[data-live], #active-jobs")) {
    const update = fresh.getElementById(shown.id);
    if (shown.querySelector("details")?.open) update?.querySelector("details").toggleAttribute("open", true);
    // A button that is replaced between press and release is never clicked.
    if (update && !shown.querySelector("button:active") && update.outerHTML !== shown.outerHTML) shown.replaceWith(update);
  }
  if (document.querySelector("[data-live]")) setTimeout(followJobs, POLL_MS);
}

const address = new URL(location.href);
address.searchParams.delete("token");
history.replaceState(null, "", address);

document.addEventListener("submit", submit);
document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) navigator.clipboard.writeText(target.previousElementSibling.textContent);
  if (target.dataset.opens) document.getElementById(target.dataset.opens).showModal();
});
document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll("form[method=post]:has(.command)").forEach(keepPreviewed);
  if (document.querySelector("[data-live]")) setTimeout(followJobs, POLL_MS);
});
