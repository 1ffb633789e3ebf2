// Mouse, touchpad and fingers. One finger swipes through the slices; two pinch and pan.

const [WHEEL_STEP_PX, CLICK_PX, SWIPE_STEP_PX] = [30, 4, 24];
const pointers = new Map(); // the latest event of each that is down
let press = null;
let pinch; // the zoom for each pixel between two fingers

/** Where the pointer is, across and down, in voxels from the scan's corner. */
function pointAt({ clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const pixel = { x: ((clientX - left) * canvas.width) / width, y: ((clientY - top) * canvas.height) / height };
  const { x, y } = placement().toCanvas.inverse().transformPoint(pixel);
  return [x, y];
}

/** The indices of the voxel under the pointer, or nearest to it. */
function voxelAt(event) {
  const point = pointAt(event);
  return axesOf(plane().axis).map((axis, n) => clamp(Math.floor(point[n]), 0, scan.shape[axis] - 1));
}

/** Set the zoom, and bring what lay under `from` under `to`. */
function carry(from, to, wanted = zoom) {
  const held = pointAt(from);
  setZoom(wanted);
  const found = pointAt(to);
  axesOf(plane().axis).forEach((axis, n) => (centre[axis] = clamp(centre[axis] + held[n] - found[n], 0, scan.shape[axis])));
}

const apartPx = (one, other) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY);
const midway = (one, other) => ({ clientX: (one.clientX + other.clientX) / 2, clientY: (one.clientY + other.clientY) / 2 });

function actionOf(event) {
  if (event.shiftKey || event.button === 1) return "pan";
  if (event.button === 2) return "window";
  if (chosen("tool").value === "1") return "pan";
  if (marking.open) return "mark";
  return event.pointerType === "touch" ? "swipe" : "window";
}

function drag(from, to) {
  const [rightPx, downPx] = [to.clientX - from.clientX, to.clientY - from.clientY];
  if (press.action === "mark") dragBox(press.voxel, voxelAt(to));
  if (press.action === "pan") carry(from, to);
  if (press.action === "window") {
    controls.width.valueAsNumber += rightPx;
    controls.level.valueAsNumber += downPx;
  }
  if (press.action === "swipe") {
    const [sidewaysPx, upPx] = [to.clientX - press.event.clientX, press.event.clientY - to.clientY];
    setSlice(press.count + Math.trunc((Math.abs(upPx) >= Math.abs(sidewaysPx) ? upPx : sidewaysPx) / SWIPE_STEP_PX));
  }
}

function listenToPointer() {
  canvas.addEventListener("pointerdown", (event) => {
    if (event.isPrimary) pointers.clear();
    pointers.set(event.pointerId, event);
    canvas.setPointerCapture(event.pointerId);
    if (pointers.size > 1) pinch = zoom / (apartPx(...pointers.values()) + 1);
    press = pointers.size > 1 ? null : { event, voxel: voxelAt(event), count: sliceCount(), action: actionOf(event) };
  });
  canvas.addEventListener("pointermove", (event) => {
    const last = pointers.get(event.pointerId);
    if (!last || !event.buttons) return;
    const other = [...pointers.values()].find((one) => one !== last);
    if (other) carry(midway(last, other), midway(event, other), pinch * (apartPx(event, other) + 1));
    else if (press && (press.isDrag ||= apartPx(event, press.event) > CLICK_PX)) drag(last, event);
    else return;
    pointers.set(event.pointerId, event);
    draw();
  });
  const release = ({ pointerId, type }) => {
    pointers.delete(pointerId);
    if (press?.isDrag && press.action === "mark") focusOn(currentBox);
    if (press && !press.isDrag && type === "pointerup") {
      axesOf(plane().axis).forEach((axis, n) => (focus[axis] = press.voxel[n]));
    }
    press = null;
    draw();
  };
  canvas.addEventListener("pointerup", release);
  canvas.addEventListener("pointercancel", release);
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());

  // A touchpad sends many small movements where a wheel sends one large, and sends a pinch as Ctrl and the wheel.
  let scrolledPx = 0;
  const scroll = (event) => {
    event.preventDefault();
    if (event.ctrlKey) carry(event, event, zoom * Math.exp(-clamp(event.deltaY, -20, 20) / 100));
    else if (Math.abs((scrolledPx += event.deltaY)) < WHEEL_STEP_PX) return;
    else setSlice(sliceCount() - Math.sign(scrolledPx));
    scrolledPx = 0;
    draw();
  };
  canvas.addEventListener("wheel", scroll, { passive: false });
}
