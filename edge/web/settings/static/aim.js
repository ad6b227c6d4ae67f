// Polls for a camera's latest photo while the camera is aimed. A photo that may be stale is greyed and never rated good.
"use strict";
{
  const POLL_INTERVAL_MS = 1500;
  const REQUEST_TIMEOUT_MS = 10_000;
  const CAPTURE_TIMEOUT_MS = 90_000;

  const { camera, offlineMessage, capturingMessage, captureFailedMessage } = document.getElementById("aiming").dataset;
  const statusText = document.getElementById("aim-status");
  const preview = document.getElementById("preview");
  const captureButton = document.getElementById("capture"); // null unless the camera is the station's own
  let displayedPhotoId = "";
  let pendingCapture = null; // { requestTime, previousPhotoId } until the requested photo arrives

  async function fetchJson(url, method = "GET") {
    const controller = new AbortController();
    setTimeout(() => controller.abort(), REQUEST_TIMEOUT_MS);
    const response = await fetch(url, { method, headers: { Accept: "application/json" }, signal: controller.signal });
    if (response.status === 401) location.reload();
    if (!response.ok) throw new Error(response.statusText);
    return response.json();
  }

  function showStatus(message, { isGood = false, isCurrent = false } = {}) {
    const isCapturing = message === capturingMessage;
    // A screen reader would announce even an unchanged text again.
    if (statusText.textContent !== message) statusText.textContent = message;
    statusText.classList.toggle("warning", !isGood && !isCapturing);
    statusText.classList.toggle("success", isGood);
    preview.classList.toggle("outdated", !isCurrent);
    if (captureButton) captureButton.disabled = isCapturing;
  }

  function showPhoto(status) {
    preview.hidden = status.sharpness === undefined;
    if (preview.hidden) return;
    preview.querySelector("img").src = `/photos/${status.id}/small.jpg`;
    for (const metric of ["sharpness", "brightness"]) {
      document.getElementById(metric).value = status[metric];
      document.getElementById(`${metric}-text`).textContent = status[metric];
    }
  }

  // `status` is the response of /aim.json.
  function applyStatus(status) {
    const photoId = status.id ?? "";
    if (photoId !== displayedPhotoId) showPhoto(status);
    displayedPhotoId = photoId;
    document.getElementById("age").textContent = status.age ?? "";
    if (pendingCapture && photoId !== pendingCapture.previousPhotoId && status.current) pendingCapture = null;
    if (pendingCapture && status.scanning) {
      const hasTimedOut = performance.now() - pendingCapture.requestTime >= CAPTURE_TIMEOUT_MS;
      showStatus(hasTimedOut ? captureFailedMessage : capturingMessage);
    } else {
      showStatus(status.verdict, { isGood: status.good, isCurrent: status.current });
    }
  }

  async function pollStatus() {
    try {
      const status = await fetchJson(`/aim.json?${new URLSearchParams({ camera, have: displayedPhotoId })}`);
      if (!camera && status.cameras) {
        location.reload(); // The station's first camera has appeared.
        return;
      }
      applyStatus(status);
    } catch {
      showStatus(offlineMessage);
    }
    setTimeout(pollStatus, POLL_INTERVAL_MS);
  }

  function requestCapture() {
    pendingCapture = { requestTime: performance.now(), previousPhotoId: displayedPhotoId };
    showStatus(capturingMessage);
    fetchJson("/aim/photo", "POST").catch(() => {
      pendingCapture.requestTime = -Infinity; // The next poll reports a timeout.
    });
  }

  document.getElementById("camera-selector")?.addEventListener("change", (event) => event.currentTarget.submit());
  captureButton?.addEventListener("click", requestCapture);
  pollStatus();
}
