// A session's pages are under a path of its own. Storage, unlike a cookie, is this port's alone, so
// it can remember that path for a bookmark or for someone else's link.
const ROOT = "root";

export function findSession() {
  if (document.body.dataset.root) return localStorage.setItem(ROOT, document.body.dataset.root);
  const own = localStorage.getItem(ROOT);
  if (!own || !document.getElementById("signin") || location.pathname === "/signin") return;
  if (location.pathname.startsWith(own)) return localStorage.removeItem(ROOT);
  location.replace(own + location.pathname.replace(/^\/s\/\w+/, "") + location.search + location.hash);
}

export function forgetSession() {
  localStorage.removeItem(ROOT);
  sessionStorage.clear();
}
