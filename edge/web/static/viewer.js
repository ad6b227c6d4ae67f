// The photo viewer: pinch to zoom, drag to pan, select a lesion by its box or its crop, and mark a missed lesion.
// Lengths and points are in photo pixels unless their name says "screen".
"use strict";

const FULL_IMAGE_MIN_ZOOM = 1.4; // Above this zoom, the full-size image is loaded over the preview.
const MAX_TAP_MOVEMENT_SCREEN_PIXELS = 10;
const BOX_TAP_TOLERANCE_SCREEN_PIXELS = 10;
const INITIAL_MARK_SCREEN_PIXELS = 24;
const MARKING_VIEW_PIXELS = 900; // While a lesion is marked, at most this much of the photo's longer side is visible.

// Limits `value` to the range. An inverted range, as for a view that is larger than the photo, gives its midpoint.
function clampValue(value, low, high) {
  if (low > high) return (low + high) / 2;
  return Math.min(Math.max(value, low), high);
}

function getBoxCentre({ x, y, width, height }) {
  return { x: x + width / 2, y: y + height / 2 };
}

function measureDistance(first, second) {
  return Math.hypot(first.x - second.x, first.y - second.y);
}

// Returns 0 if `point` is inside `box`.
function measureDistanceToBox(point, box) {
  const nearestPoint = {
    x: clampValue(point.x, box.x, box.x + box.width),
    y: clampValue(point.y, box.y, box.y + box.height),
  };
  return measureDistance(point, nearestPoint);
}

function initViewer(viewer) {
  const svg = document.getElementById("view");
  const ring = document.getElementById("ring");
  const fullImage = document.getElementById("full-image");
  const markForm = document.getElementById("mark"); // null if the photo cannot be reviewed
  const photoWidth = Number(svg.getAttribute("width"));
  const photoHeight = Number(svg.getAttribute("height"));
  const longerSide = Math.max(photoWidth, photoHeight);
  const maxZoom = Math.max(4, longerSide / 100);
  const activePointers = new Map();
  let zoom = 1;
  let viewCentre = { x: photoWidth / 2, y: photoHeight / 2 };
  let dragScreenDistance = 0;
  let baseMarkDiameter = 0;

  const toPhotoPoint = ({ x, y }) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM().inverse());
  const getScreenScale = () => svg.getScreenCTM().a; // screen pixels per photo pixel
  const getBoxElements = () => [...svg.querySelectorAll("rect")];

  function setView(centre, requestedZoom) {
    const frame = svg.getBoundingClientRect();
    zoom = clampValue(requestedZoom, 1, maxZoom);
    const scale = zoom * Math.min(frame.width / photoWidth, frame.height / photoHeight);
    const viewWidth = frame.width / scale;
    const viewHeight = frame.height / scale;
    viewCentre = {
      x: clampValue(centre.x, viewWidth / 2, photoWidth - viewWidth / 2),
      y: clampValue(centre.y, viewHeight / 2, photoHeight - viewHeight / 2),
    };
    const viewBox = [viewCentre.x - viewWidth / 2, viewCentre.y - viewHeight / 2, viewWidth, viewHeight];
    svg.setAttribute("viewBox", viewBox.join(" "));
    viewer.classList.toggle("zoomed", zoom > 1);
    if (zoom > FULL_IMAGE_MIN_ZOOM && !fullImage.hasAttribute("href")) fullImage.setAttribute("href", viewer.dataset.fullImageUrl);
  }

  // Zooms by `zoomFactor`, then pans so that the photo point that was at `screenStart` is at `screenEnd`.
  function transformView(screenStart, screenEnd, zoomFactor) {
    const anchor = toPhotoPoint(screenStart);
    setView(viewCentre, zoom * zoomFactor);
    const target = toPhotoPoint(screenEnd);
    setView({ x: viewCentre.x + anchor.x - target.x, y: viewCentre.y + anchor.y - target.y }, zoom);
  }

  // Returns the screen midpoint of the first two pointers and the distance between them, which is 1 for one pointer.
  function measureGesture() {
    const [first, second = first] = activePointers.values();
    return { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2, spread: measureDistance(first, second) || 1 };
  }

  function handlePointerDown(event) {
    if (!activePointers.size) dragScreenDistance = 0;
    activePointers.set(event.pointerId, event);
    svg.setPointerCapture(event.pointerId);
  }

  function handlePointerMove(event) {
    if (!activePointers.has(event.pointerId)) return;
    const before = measureGesture();
    activePointers.set(event.pointerId, event);
    const after = measureGesture();
    dragScreenDistance += measureDistance(after, before) + Math.abs(after.spread - before.spread);
    transformView(before, after, after.spread / before.spread);
  }

  function drawRing(centre, diameter) {
    ring.setAttribute("cx", centre.x);
    ring.setAttribute("cy", centre.y);
    ring.setAttribute("r", diameter / 2);
  }

  // Zooms to the lesion and scrolls to its entry in the list. `lesionNumber` is a string, as in `dataset`.
  function selectLesion(lesionNumber) {
    const box = getBoxElements().find((element) => element.dataset.number === lesionNumber)?.getBBox();
    if (!box) return;
    markForm?.reset();
    const boxSide = Math.max(box.width, box.height);
    setView(getBoxCentre(box), Math.min(photoWidth, photoHeight) / (4 * boxSide));
    drawRing(getBoxCentre(box), 1.7 * boxSide);
    document.querySelector(".selected")?.classList.remove("selected");
    const listEntry = document.getElementById(`lesion-${lesionNumber}`);
    listEntry.classList.add("selected");
    const isViewerSticky = getComputedStyle(viewer).position === "sticky";
    if (isViewerSticky) scrollBy(0, listEntry.getBoundingClientRect().top - viewer.offsetHeight - 8);
    else viewer.scrollIntoView();
  }

  // The form's `x` and `size` are fractions of the photo's width, and `y` of its height. The slider is logarithmic.
  function updateMarkSize() {
    const { x, y, size } = markForm.elements;
    const diameter = baseMarkDiameter * Math.exp(document.getElementById("mark-size").value);
    size.value = Math.min(1, diameter / photoWidth);
    drawRing({ x: x.value * photoWidth, y: y.value * photoHeight }, size.value * photoWidth);
  }

  function beginMark(point) {
    setView(point, Math.max(zoom, longerSide / MARKING_VIEW_PIXELS));
    markForm.elements.x.value = point.x / photoWidth;
    markForm.elements.y.value = point.y / photoHeight;
    markForm.hidden = false;
    baseMarkDiameter = INITIAL_MARK_SCREEN_PIXELS / getScreenScale();
    updateMarkSize();
  }

  // Of the visible boxes within tap tolerance of `point`, returns the one whose centre is nearest, if any.
  function findTappedBox(point) {
    if (viewer.classList.contains("boxes-hidden")) return undefined;
    const tolerance = BOX_TAP_TOLERANCE_SCREEN_PIXELS / getScreenScale();
    const candidates = getBoxElements().filter((element) => measureDistanceToBox(point, element.getBBox()) < tolerance);
    const measureCentreDistance = (element) => measureDistance(getBoxCentre(element.getBBox()), point);
    return candidates.sort((first, second) => measureCentreDistance(first) - measureCentreDistance(second))[0];
  }

  function handleTap(event) {
    if (dragScreenDistance > MAX_TAP_MOVEMENT_SCREEN_PIXELS) return;
    const point = toPhotoPoint(event);
    const tappedBox = findTappedBox(point);
    const isInPhoto = point.x >= 0 && point.y >= 0 && point.x <= photoWidth && point.y <= photoHeight;
    if (tappedBox) selectLesion(tappedBox.dataset.number);
    else if (markForm && isInPhoto) beginMark(point);
  }

  function preventBrowserZoom(event) {
    if (event.touches.length > 1) event.preventDefault();
  }

  svg.addEventListener("pointerdown", handlePointerDown);
  svg.addEventListener("pointermove", handlePointerMove);
  for (const type of ["pointerup", "pointercancel"]) svg.addEventListener(type, (event) => activePointers.delete(event.pointerId));
  svg.addEventListener("touchmove", preventBrowserZoom, { passive: false });
  svg.addEventListener("click", handleTap);
  document.getElementById("zoom-in").addEventListener("click", () => setView(viewCentre, zoom * 2));
  document.getElementById("zoom-out").addEventListener("click", () => setView(viewCentre, zoom / 2));
  document.getElementById("show-boxes").addEventListener("change", (event) => {
    viewer.classList.toggle("boxes-hidden", !event.target.checked);
  });
  markForm?.addEventListener("input", updateMarkSize);
  markForm?.addEventListener("reset", () => {
    markForm.hidden = true;
    ring.setAttribute("r", 0);
  });
  document.addEventListener("click", (event) => {
    const cropLink = event.target.closest("a.crop");
    if (!cropLink) return;
    event.preventDefault();
    selectLesion(cropLink.dataset.number);
  });
  selectLesion(viewer.dataset.selectedLesion);
}

document.querySelectorAll("#viewer").forEach(initViewer);
