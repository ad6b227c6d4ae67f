// The Settings forms: comparing the station's clock and time zone with the phone's, and safe submission.
"use strict";
{
  const MAX_CLOCK_OFFSET_SECONDS = 120;
  const REQUEST_TIMEOUT_MS = 10_000;
  let connectionState = "unknown"; // "unknown", "checking" or "checked"

  // Shows those descendants of `container` whose `data-if-clock` ("right" or "wrong") describes the station's clock.
  function compareClocks(container) {
    const offsetSeconds = Math.abs(Date.now() / 1000 - container.dataset.stationTime);
    const clockState = offsetSeconds < MAX_CLOCK_OFFSET_SECONDS ? "right" : "wrong";
    for (const element of container.querySelectorAll("[data-if-clock]")) element.hidden = element.dataset.ifClock !== clockState;
    container.addEventListener("submit", (event) => {
      event.target.elements.now.value = Date.now() / 1000;
    });
  }

  // Makes `button` select the phone's time zone in `select`, if that zone is one of its options.
  function initTimezoneSelector(select, button) {
    const phoneTimezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
    if (![...select.options].some((option) => option.value === phoneTimezone)) return;

    function selectTimezone(timezone) {
      select.value = timezone;
      button.hidden = timezone === phoneTimezone;
    }

    selectTimezone("preselectPhoneTimezone" in select.dataset ? phoneTimezone : select.value);
    select.addEventListener("change", () => selectTimezone(select.value));
    button.addEventListener("click", () => selectTimezone(phoneTimezone));
  }

  async function isServerReachable() {
    const controller = new AbortController();
    setTimeout(() => controller.abort(), REQUEST_TIMEOUT_MS);
    try {
      await fetch("/static/icon.svg", { cache: "no-store", signal: controller.signal });
      return true;
    } catch {
      return false;
    }
  }

  // Submitting while offline would replace the form, and its input, with the browser's error page.
  async function submitIfOnline(form, button) {
    const warning = document.getElementById("offline-warning");
    connectionState = "checking";
    const isOnline = await isServerReachable();
    connectionState = "checked";
    warning.hidden = isOnline;
    if (isOnline) form.requestSubmit(button); // This calls handleSubmit again, synchronously.
    else warning.scrollIntoView({ block: "center" });
    connectionState = "unknown";
  }

  // Prevents a second submission, and shows the button's `data-busy` text until the page is left.
  function showBusyState(button) {
    const label = button.textContent;
    Object.assign(button, { disabled: true, textContent: button.dataset.busy });
    addEventListener("pagehide", () => Object.assign(button, { disabled: false, textContent: label }), { once: true });
  }

  // Lets a form be submitted only after its button's `data-confirm` prompt, if any, and a connection check.
  function handleSubmit(event) {
    if (event.defaultPrevented) return;
    const button = event.submitter;
    if (connectionState === "checked") {
      if (button?.dataset.busy) showBusyState(button);
      return;
    }
    event.preventDefault();
    if (connectionState === "checking") return;
    const confirmation = button?.dataset.confirm;
    if (!confirmation || confirm(confirmation)) submitIfOnline(event.target, button);
  }

  document.querySelectorAll("[data-station-time]").forEach(compareClocks);
  document.querySelector(".settings")?.addEventListener("submit", handleSubmit);
  const timezoneSelect = document.getElementById("timezone");
  if (timezoneSelect) initTimezoneSelector(timezoneSelect, document.getElementById("phone-timezone"));
}
