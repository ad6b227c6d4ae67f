// Polls the server to keep the #live element current, and shows a warning while the server is unreachable.
"use strict";

const REQUEST_TIMEOUT_MS = 10_000;
const STALE_AFTER_POLL_COUNT = 4;

// The #live element as the server last sent it, without the menus that the user opened or the text that they typed.
let serverSnapshot = document.getElementById("live").cloneNode(true);
let lastResponseTime = Date.now();
let latestRequestNumber = 0;
let pollTimer;

function haveSameShape(first, second) {
  return first.nodeName === second.nodeName && first.id === second.id && first.childNodes.length === second.childNodes.length;
}

// Applies to `liveNode` only the differences between `oldNode` and `newNode`, so that open menus, form input and the
// viewer's zoom are preserved.
function patchNode(liveNode, oldNode, newNode) {
  if (oldNode.isEqualNode(newNode)) return;
  const isPatchable = oldNode.nodeType === Node.ELEMENT_NODE && haveSameShape(liveNode, newNode) && haveSameShape(oldNode, newNode);
  if (!isPatchable) {
    liveNode.replaceWith(newNode.cloneNode(true));
    return;
  }
  for (const name of new Set([...oldNode.getAttributeNames(), ...newNode.getAttributeNames()])) {
    const newValue = newNode.getAttribute(name);
    if (newValue === null) liveNode.removeAttribute(name);
    else if (newValue !== oldNode.getAttribute(name)) liveNode.setAttribute(name, newValue);
  }
  for (const [index, child] of [...liveNode.childNodes].entries()) {
    patchNode(child, oldNode.childNodes[index], newNode.childNodes[index]);
  }
}

function reloadMissingImages() {
  // Assigning `src`, even with the same value, restarts the request.
  for (const image of document.querySelectorAll(".missing img")) image.src += "";
}

function showConnectionState(isOnline) {
  const warning = document.getElementById("offline-warning");
  if (isOnline && !warning.hidden) reloadMissingImages();
  warning.hidden = isOnline;
  document.body.classList.toggle("stale", !isOnline);
}

function fetchWithTimeout(url, options, timeoutMs = REQUEST_TIMEOUT_MS) {
  const controller = new AbortController();
  setTimeout(() => controller.abort(), timeoutMs);
  return fetch(url, { ...options, signal: controller.signal });
}

async function refreshPage() {
  latestRequestNumber += 1;
  const requestNumber = latestRequestNumber;
  let newSnapshot;
  try {
    const response = await fetchWithTimeout(location.href);
    if (response.redirected) {
      location.reload(); // The user was signed out.
      return;
    }
    newSnapshot = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
  } catch {
    // showConnectionState reports the failure.
  }
  if (requestNumber !== latestRequestNumber) return;
  showConnectionState(Boolean(newSnapshot));
  if (newSnapshot) {
    patchNode(document.getElementById("live"), serverSnapshot, newSnapshot);
    serverSnapshot = newSnapshot;
    lastResponseTime = Date.now();
    applyCanonicalUrl();
  }
  scheduleRefresh();
}

function getPollIntervalMs() {
  return serverSnapshot.dataset.pollSeconds * 1000;
}

function scheduleRefresh() {
  clearTimeout(pollTimer);
  pollTimer = setTimeout(() => {
    if (!document.hidden) refreshPage();
  }, getPollIntervalMs());
}

function applyCanonicalUrl() {
  const url = serverSnapshot.dataset.canonicalUrl;
  if (url) history.replaceState(null, "", url);
}

// A phone that resumes from sleep shows old content, which is marked as stale until the refresh completes.
function handleResume() {
  if (document.hidden) return;
  if (Date.now() - lastResponseTime > STALE_AFTER_POLL_COUNT * getPollIntervalMs()) document.body.classList.add("stale");
  refreshPage();
}

function updateImagePlaceholder({ target, type }) {
  // If the viewer's full-size layer fails to load, the preview beneath it is still visible.
  if (target.id === "full-image") return;
  target.closest?.(".picture")?.classList.toggle("missing", type === "error");
}

for (const type of ["load", "error"]) document.addEventListener(type, updateImagePlaceholder, true);
for (const image of document.images) {
  const hasFailed = image.complete && image.currentSrc && !image.naturalWidth;
  if (hasFailed) updateImagePlaceholder({ target: image, type: "error" });
}
document.addEventListener("visibilitychange", handleResume);
addEventListener("pageshow", (event) => {
  if (event.persisted) handleResume();
});
addEventListener("online", refreshPage);
addEventListener("offline", refreshPage);
applyCanonicalUrl();
scheduleRefresh();
