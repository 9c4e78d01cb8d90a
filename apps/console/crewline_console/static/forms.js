import { refresh } from "./live.js";

const TOAST_MILLISECONDS = 6000;
const NOTICE = "notice";

export function sendForms() {
  toast(sessionStorage.getItem(NOTICE));
  sessionStorage.removeItem(NOTICE);
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method !== "post" || "native" in form.dataset) return;
    event.preventDefault();
    if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
    send(form, event.submitter);
  });
  // Once edited, it is another request.
  document.addEventListener("input", ({ target }) => delete target.form?.dataset.requestId);
  document.addEventListener("change", ({ target }) => {
    if ("submit" in target.dataset) target.form.requestSubmit();
  });
  // Enter sends a reply or a message, and Shift-Enter breaks its line.
  document.addEventListener("keydown", (event) => {
    const sends = event.target.matches(":is(.reply, #to-agent) textarea") || event.ctrlKey || event.metaKey;
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !sends) return;
    if (!event.target.matches("textarea") || !event.target.value.trim()) return;
    event.preventDefault();
    const form = event.target.form;
    const beside = event.target.parentElement.querySelector("button") ?? form.querySelector("button");
    form.requestSubmit(form.querySelector("button[data-chosen]") ?? beside);
  });
}

async function send(form, button) {
  const fields = new URLSearchParams(new FormData(form, button));
  // Kept until it succeeds, so that sending it again after a lost answer does it once.
  form.dataset.requestId ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
  fields.set("request_id", form.dataset.requestId);
  form.ariaBusy = "true";
  form.querySelector(".refusal")?.remove();
  const answer = await post(form.getAttribute("action"), fields);
  if (answer.error) {
    refuse(form, answer);
  } else if (answer.go_to || form.closest(".settings")) {
    sessionStorage.setItem(NOTICE, answer.notice);
    answer.go_to ? location.assign(answer.go_to) : location.reload();
    return;
  } else {
    delete form.dataset.requestId;
    for (const text of form.querySelectorAll("textarea")) text.value = "";
    toast(answer.notice);
  }
  await refresh();
  form.ariaBusy = null;
}

async function post(address, body) {
  try {
    const headers = { Accept: "application/json" };
    return await (await fetch(address, { method: "POST", body, headers })).json();
  } catch {
    return { error: "The console didn't answer. What you typed is still here: try again." };
  }
}

// What was typed stays, with the reason beside it.
function refuse(form, { error, reason }) {
  const line = Object.assign(document.createElement("p"), { textContent: error, role: "alert" });
  line.className = "refusal notice bad";
  line.dataset.reason = reason ?? "";
  form.append(line);
  // A refresh may be about to take the form away.
  if (form.closest("[data-live], .card")) toast(error, "bad");
}

function toast(text, tone = "") {
  if (!text) return;
  const line = Object.assign(document.createElement("p"), { textContent: text, className: tone });
  document.getElementById("toasts")?.append(line);
  setTimeout(() => line.remove(), TOAST_MILLISECONDS);
}
