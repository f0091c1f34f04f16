// Fetches the page again and swaps it in. Figures that have stopped moving must not pass for live ones.
const PERIOD_MS = 2000;
const TIMEOUT_MS = 10000;
const notice = document.getElementById("stale");

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  const scrolled = document.getElementById("pools").scrollTop;
  const focused = document.activeElement.getAttribute("href");
  document.querySelector("main").replaceWith(fresh);
  document.getElementById("pools").scrollTop = scrolled;
  [...document.links].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

async function keepLive() {
  const isCopying = !getSelection().isCollapsed;
  try {
    if (!document.hidden && !isCopying) await refresh();
    notice.textContent = "Updates wait while text is selected.";
    notice.hidden = !isCopying;
  } catch (error) {
    notice.textContent = `These figures are old: the worker gives no new ones (${error.message.trim()}).`;
    notice.hidden = false;
  }
  setTimeout(keepLive, PERIOD_MS);
}

setTimeout(keepLive, PERIOD_MS);
