const SOONEST_MILLISECONDS = 250;
const LIVE = "[data-live], [data-keyed]";
const feed = document.querySelector("[data-stream]");

// What the server last sent for each region, which the page's own changes don't alter.
const served = new WeakMap();
let timer = 0;
let due = Infinity;
let underWay = Promise.resolve();
let waiting = null;

export function keepCurrent() {
  for (const region of document.querySelectorAll(LIVE)) served.set(region, region.outerHTML);
  showLocalTimes(document);
  let stream = feed && follow();
  if (feed) document.fonts.ready.then(scrollToEnd);
  refreshLater();
  // A browser allows six connections to a host, so a hidden page gives its own back.
  document.addEventListener("visibilitychange", () => {
    stream?.close();
    if (document.hidden) return;
    stream = feed && follow();
    refreshIn(0);
  });

  function follow() {
    const address = new URL(feed.dataset.stream, location.href);
    if (lastNumber()) address.searchParams.set("after", lastNumber());
    const source = new EventSource(address);
    source.onmessage = (message) => receive(JSON.parse(message.data));
    // The browser reconnects by itself, unless the answer was an error page.
    source.onerror = () => {
      if (source.readyState !== EventSource.CLOSED) return;
      setTimeout(() => (stream = stream === source && !document.hidden ? follow() : stream), 1000);
    };
    return source;
  }
}

function lastNumber() {
  return Number(feed.lastElementChild?.dataset.number ?? 0);
}

function receive({ entries, drafts }) {
  const parsed = document.createElement("template");
  parsed.innerHTML = entries;
  showLocalTimes(parsed.content);
  const unseen = [...parsed.content.children].filter((row) => row.dataset.number > lastNumber());
  keepingTheEndInView(() => {
    feed.append(...unseen);
    document.getElementById("drafts").innerHTML = drafts;
  });
  if (unseen.length) refreshIn(SOONEST_MILLISECONDS);
}

function refreshLater() {
  const top = document.getElementById("top");
  if (top && document.querySelector(`main :is(${LIVE})`)) refreshIn(top.dataset.refreshSeconds * 1000);
}

function refreshIn(milliseconds) {
  if (performance.now() + milliseconds >= due) return;
  clearTimeout(timer);
  due = performance.now() + milliseconds;
  timer = setTimeout(() => {
    due = Infinity;
    if (!document.hidden) refresh();
  }, milliseconds);
}

// One at a time, and any number of requests meanwhile make one more.
export function refresh() {
  waiting ??= underWay.then(() => {
    waiting = null;
    return (underWay = fetchAndApply());
  });
  return waiting;
}

async function fetchAndApply() {
  const cards = [...document.querySelectorAll(".card")].map((card) => card.id);
  const offline = document.getElementById("offline");
  try {
    const headers = { "X-Crewline-Refresh": cards.slice(0, 200).join(" ") };
    const response = await fetch(location.href, { headers });
    if (response.status === 401) location.reload();
    offline.hidden = response.ok;
    if (response.ok) {
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      keepingTheEndInView(() => apply(fresh));
    }
  } catch {
    offline.hidden = false;
  }
  refreshLater();
}

function apply(fresh) {
  for (const region of document.querySelectorAll(LIVE)) {
    const newer = fresh.getElementById(region.id);
    if (!newer || served.get(region) === newer.outerHTML) continue;
    const html = newer.outerHTML;
    showLocalTimes(newer);
    if ("keyed" in region.dataset) {
      matchChildren(region, newer);
      served.set(region, html);
    } else {
      region.replaceWith(newer);
      served.set(newer, html);
    }
  }
}

function matchChildren(region, newer) {
  const wanted = new Map([...newer.children].map((child) => [child.id, child]));
  for (const child of [...region.children]) {
    if (wanted.has(child.id)) wanted.set(child.id, child);
    else child.remove();
  }
  let previous = null;
  for (const child of wanted.values()) {
    if (child.parentNode !== region) previous ? previous.after(child) : region.prepend(child);
    previous = child;
  }
}

function keepingTheEndInView(change) {
  const below = feed && feed.parentElement.getBoundingClientRect().bottom - innerHeight;
  const atEnd = feed && (Math.abs(below) < 120 || (below < 0 && scrollY === 0));
  change();
  if (atEnd) scrollToEnd();
}

function scrollToEnd() {
  feed.parentElement.scrollIntoView({ block: "end" });
}

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const today = moment.toDateString() === new Date().toDateString();
    const day = today ? {} : { month: "short", day: "numeric" };
    time.textContent = moment.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit" });
  }
}
