// The inbox's keys. They act on the selected cards, or else on the one that has the focus.
const cards = () => [...document.querySelectorAll(".card")];
const boxes = (state = "") => [...document.querySelectorAll(`.card [name=item][form]:enabled${state}`)];
const focused = () => document.activeElement.closest(".card");

function move(by) {
  const all = cards();
  const card = all[focused() ? all.indexOf(focused()) + by : 0];
  card?.focus({ preventScroll: true });
  card?.scrollIntoView({ block: "nearest" });
}

function button(decision) {
  const within = boxes(":checked").length ? document.getElementById("several") : focused();
  return within?.querySelector(`button[value=${decision}]`);
}

// The text comes first, and Enter then sends it with this decision.
function write(chosen) {
  const field = chosen?.form.querySelector("textarea, [name=amount]");
  if (!field) return chosen?.click();
  field.focus();
  chosen.dataset.chosen = "";
  field.addEventListener("blur", () => delete chosen.dataset.chosen, { once: true });
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  x: () => focused()?.querySelector("[name=item][form]").click(),
  a: () => button("approve")?.click(),
  d: () => write(button("deny")),
  r: () => write(focused()?.querySelector("button[value=answer]")),
};

export function takeShortcuts() {
  if (!document.querySelector("[data-shortcuts]")) return;
  document.getElementById("select-all").addEventListener("change", ({ target }) => {
    for (const box of boxes()) box.checked = target.checked;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") focused()?.focus();
    const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
    const modified = event.ctrlKey || event.metaKey || event.altKey;
    // A key that is held down mustn't decide one card after another.
    if (typing || modified || !Object.hasOwn(KEYS, event.key)) return;
    event.preventDefault();
    if (!event.repeat || "jk".includes(event.key)) KEYS[event.key]();
  });
}
