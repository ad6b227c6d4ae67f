// Submits each form that has `data-async` without navigation, and shows the result with an Undo button. Requires live.js.
"use strict";

const REPEAT_TAP_RADIUS_PIXELS = 40;
const REPEAT_TAP_WINDOW_MS = 700; // Counted from the page update that the first tap caused.
const SUBMIT_TIMEOUT_MS = 6 * REQUEST_TIMEOUT_MS;
const TOAST_DURATION_MS = 8000;
// The sessionStorage key of a submission that is deferred until the user has signed in again.
const DEFERRED_SUBMISSION_KEY = `step at ${location.pathname}`;

const toast = document.getElementById("toast");
let lastTap = null;
let submissionQueue = Promise.resolve(); // Submissions are sent one at a time, in the order of the taps.
let pendingCount = 0;
let toastTimer;

function hideToast() {
  toast.hidden = true;
}

function showToast(message, undoUrl, isError) {
  const undoForm = toast.querySelector("form");
  toast.querySelector("span").textContent = message;
  undoForm.action = undoUrl ?? "";
  undoForm.hidden = !undoUrl;
  toast.classList.toggle("failed", isError);
  toast.hidden = false;
  clearTimeout(toastTimer);
  if (!isError) toastTimer = setTimeout(hideToast, TOAST_DURATION_MS);
}

function resetForm(form) {
  const enclosingMenu = form.closest("details");
  form.reset();
  enclosingMenu?.removeAttribute("open");
  form.querySelector("details")?.removeAttribute("open");
  enclosingMenu?.scrollIntoView({ block: "nearest" });
}

// Posts `body` to `url`, then refreshes the page. `form` is null for a deferred submission.
async function sendSubmission(form, url, body) {
  try {
    const options = { method: "POST", body, headers: { Accept: "application/json" } };
    const response = await fetchWithTimeout(url, options, SUBMIT_TIMEOUT_MS);
    if (response.status === 401) {
      sessionStorage.setItem(DEFERRED_SUBMISSION_KEY, JSON.stringify({ address: url, body: String(body) }));
      location.reload();
      return;
    }
    const result = await response.json();
    showToast(result.error ?? result.said, result.undo, !response.ok);
    if (response.ok && form) resetForm(form);
  } catch {
    showToast(toast.dataset.offlineMessage, null, true);
  }
  await refreshPage();
}

function isRepeatedTap(event) {
  if (!lastTap || Date.now() >= lastTap.expiryTime) return false;
  return Math.hypot(event.clientX - lastTap.x, event.clientY - lastTap.y) < REPEAT_TAP_RADIUS_PIXELS;
}

// Debounces by position rather than by element, because the first tap may move another button under the finger.
function debounceTap(event) {
  const isKeyboardClick = event.detail === 0;
  if (isKeyboardClick) return;
  if (isRepeatedTap(event)) {
    event.preventDefault();
    event.stopPropagation();
    return;
  }
  const isSubmitButton = event.target.closest("[data-async] button") !== null;
  lastTap = isSubmitButton ? { x: event.clientX, y: event.clientY, expiryTime: 0 } : null;
}

function clearLastTap() {
  lastTap = null;
}

function enqueueSubmission(event) {
  const { target: form, submitter: button } = event;
  if (!("async" in form.dataset)) return;
  event.preventDefault();
  const url = form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form));
  if (button?.name) body.set(button.name, button.value);
  const tap = lastTap ?? {};
  tap.expiryTime = Infinity;
  button?.setAttribute("aria-busy", "true");
  pendingCount += 1;
  submissionQueue = submissionQueue.then(async () => {
    await sendSubmission(form, url, body);
    pendingCount -= 1;
    button?.removeAttribute("aria-busy");
    tap.expiryTime = Date.now() + REPEAT_TAP_WINDOW_MS;
  });
}

// Delays following a link until the queue is empty. On a slow connection, navigation would discard queued submissions.
function deferNavigation(event) {
  const link = event.target.closest("a[href]");
  if (!link || !pendingCount || event.defaultPrevented) return;
  event.preventDefault();
  submissionQueue.then(() => {
    if (!toast.classList.contains("failed")) location.assign(link.getAttribute("href"));
  });
}

function sendDeferredSubmission() {
  const submission = JSON.parse(sessionStorage.getItem(DEFERRED_SUBMISSION_KEY));
  sessionStorage.removeItem(DEFERRED_SUBMISSION_KEY);
  if (submission) submissionQueue = sendSubmission(null, submission.address, new URLSearchParams(submission.body));
}

sendDeferredSubmission();
addEventListener("click", deferNavigation);
addEventListener("beforeunload", (event) => {
  if (pendingCount > 1) event.preventDefault();
});
document.addEventListener("click", debounceTap, true);
// After scrolling, a different button is at the same position.
for (const type of ["touchmove", "wheel", "keydown"]) document.addEventListener(type, clearLastTap, { passive: true });
document.addEventListener("submit", enqueueSubmission);
toast.querySelector(".close").addEventListener("click", hideToast);
