// The inbox's keys. They act on the selected cards, or else on the one that has the focus. No letter
// decides anything, since a sentence that is typed outside a box would be a row of them.
const PAUSE_MILLISECONDS = 2000;

const cards = () => [...document.querySelectorAll(".card")];
const boxes = (state = "") => [...document.querySelectorAll(`.card [name=item][form]:enabled${state}`)];
const focused = () => document.activeElement.closest(".card");
let proseUntil = 0;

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
  const field = chosen?.form.querySelector(chosen.value === "deny" ? "textarea" : "textarea, [name=amount]");
  if (!field) return noteProse();
  field.focus();
  chosen.dataset.chosen = "";
  field.addEventListener("blur", () => delete chosen.dataset.chosen, { once: true });
}

// The rest of the sentence isn't taken for shortcuts.
function noteProse() {
  proseUntil = performance.now() + PAUSE_MILLISECONDS;
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  x: () => focused()?.querySelector("[name=item][form]").click(),
  d: () => write(button("deny")),
  r: () => write(focused()?.querySelector("button:is([value=answer], [value=deny])")),
};

export function takeShortcuts() {
  if (!document.querySelector("[data-shortcuts]")) return;
  document.getElementById("select-all").addEventListener("change", ({ target }) => {
    for (const box of boxes()) box.checked = target.checked;
  });
  document.addEventListener("click", () => (proseUntil = 0));
  document.addEventListener("keydown", (event) => {
    if (event.target.closest("dialog")) return;
    if (event.key === "Escape") {
      proseUntil = 0;
      focused()?.focus();
    }
    if (event.target.matches("textarea, select, input:not([type=checkbox])")) return;
    const commanded = event.ctrlKey || event.metaKey;
    // A key that is held down mustn't decide one card after another.
    if (commanded && event.key === "Enter" && !event.repeat && !event.target.matches("a, button")) {
      event.preventDefault();
      // After a sentence, it was meant to send that.
      return proseUntil || button("approve")?.click();
    }
    if (commanded || event.altKey || event.key.length > 1) return;
    if (performance.now() < proseUntil) {
      // Nor does its next space press a button that has the focus.
      event.preventDefault();
      return noteProse();
    }
    if (!Object.hasOwn(KEYS, event.key)) return event.key === " " || noteProse();
    event.preventDefault();
    proseUntil = 0;
    if (!event.repeat || "jk".includes(event.key)) KEYS[event.key]();
  });
}
