// The editor of a camera's ignored zones. A zone is [left, top, right, bottom], in fractions of the photo's size.
"use strict";
{
  const MIN_ZONE_FRACTION = 0.01; // A tap without a drag creates no zone.
  const EDGE_SNAP_FRACTION = 0.03; // A finger cannot start exactly on the edge.

  const form = document.getElementById("zones");
  const drawingArea = form.querySelector(".drawing-area");
  const removeButtons = form.querySelector(".remove-buttons");
  const photo = form.querySelector("img");
  const zones = JSON.parse(form.elements.zones.value);
  let dragStart = null;

  function createZoneElement([left, top, right, bottom], index) {
    const element = document.createElement("span");
    element.className = "zone";
    element.textContent = index + 1;
    element.style.inset = [top, 1 - right, 1 - bottom, left].map((fraction) => `${100 * fraction}%`).join(" ");
    return element;
  }

  function createRemoveButton(index) {
    const button = document.createElement("button");
    button.type = "button";
    button.textContent = `${form.dataset.removeLabel} ${index + 1}`;
    button.addEventListener("click", () => {
      zones.splice(index, 1);
      renderZones();
    });
    return button;
  }

  // `draftZone` is the zone that is being dragged, if any.
  function renderZones(draftZone) {
    const visibleZones = draftZone ? [...zones, draftZone] : zones;
    for (const element of drawingArea.querySelectorAll(".zone")) element.remove();
    drawingArea.append(...visibleZones.map(createZoneElement));
    removeButtons.replaceChildren(...zones.map((_zone, index) => createRemoveButton(index)));
    form.elements.zones.value = JSON.stringify(zones);
  }

  function snapToEdge(fraction) {
    if (fraction < EDGE_SNAP_FRACTION) return 0;
    if (fraction > 1 - EDGE_SNAP_FRACTION) return 1;
    return fraction;
  }

  function getPointerPosition(event) {
    const frame = drawingArea.getBoundingClientRect();
    return {
      x: snapToEdge((event.clientX - frame.left) / frame.width),
      y: snapToEdge((event.clientY - frame.top) / frame.height),
    };
  }

  function getDraggedZone(event) {
    const { x, y } = getPointerPosition(event);
    return [Math.min(x, dragStart.x), Math.min(y, dragStart.y), Math.max(x, dragStart.x), Math.max(y, dragStart.y)];
  }

  function beginDrag(event) {
    photo.setPointerCapture(event.pointerId);
    dragStart = event.isPrimary ? getPointerPosition(event) : null;
  }

  function updateDrag(event) {
    if (dragStart) renderZones(getDraggedZone(event));
  }

  function endDrag(event) {
    if (dragStart && event.type === "pointerup") {
      const zone = getDraggedZone(event);
      const [left, top, right, bottom] = zone;
      if (Math.min(right - left, bottom - top) >= MIN_ZONE_FRACTION) zones.push(zone);
    }
    dragStart = null;
    renderZones();
  }

  function showPlaceholder() {
    photo.hidden = true;
    form.querySelector(".no-photo").hidden = false;
  }

  photo?.addEventListener("pointerdown", beginDrag);
  photo?.addEventListener("pointermove", updateDrag);
  photo?.addEventListener("pointerup", endDrag);
  photo?.addEventListener("pointercancel", endDrag);
  photo?.addEventListener("error", showPlaceholder);
  if (photo?.complete && !photo.naturalWidth) showPlaceholder();
  renderZones();
}
