const SCALE_BARS_MM = [500, 200, 100, 50, 20, 10, 5, 2, 1];
const SLICE_KEYS = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1, PageUp: 5, PageDown: -5 };
const [WHEEL_STEP_PX, CLICK_PX] = [30, 4];

const form = document.querySelector("form");
const controls = form.elements;
const canvas = document.querySelector("canvas");
let focus = [...scan.focus];
let images, layers;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const chosen = (name) => form.querySelector(`[name=${name}]:checked`);
const plane = () => scan.planes[chosen("plane").value];
/** From an index to the count from the feet, the back or the left, as `nasoseg complete` takes it; and back again. */
const counted = (axis, index) => (axis ? scan.shape[axis] - 1 - index : index);

/** The whole slice fits at a zoom of 1, and zooming leaves the focus where it is on the screen. */
function placement() {
  const axes = axesOf(plane().axis);
  const sizesPx = [canvas.width, canvas.height];
  const fit = Math.min(...axes.map((axis, n) => sizesPx[n] / (scan.shape[axis] * scan.spacingMm[axis])));
  const zoom = controls.zoom.valueAsNumber;
  // Axis 0 points to the head, and so runs up the screen.
  const steps = axes.map((axis) => fit * zoom * scan.spacingMm[axis] * (axis ? 1 : -1));
  const centre = axes.map((axis) => focus[axis] + 0.5 + (scan.shape[axis] / 2 - focus[axis] - 0.5) / zoom);
  const offsets = steps.map((step, n) => sizesPx[n] / 2 - step * centre[n]);
  return { toCanvas: new DOMMatrix([steps[0], 0, 0, steps[1], ...offsets]), pxPerMm: fit * zoom };
}

function draw() {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  const { axis, name, marks } = plane();
  const { toCanvas, pxPerMm } = placement();
  const [width, height] = axesOf(axis).map((other) => scan.shape[other]);

  const imageIndex = Math.floor(((focus[axis] + 0.5) * scan.imageShape[axis]) / scan.shape[axis]);
  const slice = cut(images[chosen("sequence").value], axis, imageIndex);
  const colours = greys(controls.level.valueAsNumber, controls.width.valueAsNumber);
  paint(context, toCanvas, slice, colours, { left: 0, top: 0, width, height });
  for (const layer of layers) {
    const part = controls[layer.key].checked && cut(layer, axis, focus[axis]);
    if (part) drawLayer(context, toCanvas, layer, part);
  }
  drawBoxes(context, toCanvas);
  showMarking();

  controls.slice.max = scan.shape[axis] - 1;
  controls.slice.value = counted(axis, focus[axis]);
  document.querySelectorAll(".mark").forEach((mark, n) => (mark.textContent = marks[n]));
  document.getElementById("caption").textContent =
    `${name}, ${chosen("sequence").parentNode.textContent}, slice ${counted(axis, focus[axis]) + 1} of ${scan.shape[axis]}`;
  const barMm = SCALE_BARS_MM.find((mm) => mm * pxPerMm <= canvas.width / 4) ?? 1;
  const bar = document.getElementById("scale");
  bar.textContent = `${barMm} mm`;
  bar.style.width = `${(barMm * pxPerMm) / devicePixelRatio}px`;
}

function goTo(count) {
  const { axis } = plane();
  focus[axis] = counted(axis, clamp(count, 0, scan.shape[axis] - 1));
  draw();
}

function step(slices) {
  goTo(counted(plane().axis, focus[plane().axis]) + slices);
}

function restore() {
  controls.level.value = scan.white / 2;
  controls.width.value = scan.white;
  controls.zoom.value = 1;
  draw();
}

/** The indices, across and down, of the voxel under the pointer or nearest to it. */
function voxelAt({ clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const pixel = { x: ((clientX - left) * canvas.width) / width, y: ((clientY - top) * canvas.height) / height };
  const { x, y } = placement().toCanvas.inverse().transformPoint(pixel);
  return axesOf(plane().axis).map((axis, n) => clamp(Math.floor([x, y][n]), 0, scan.shape[axis] - 1));
}

function listenToPointer() {
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    press = { event, voxel: voxelAt(event), isDrag: false, isMarking: marking.open && event.button === 0 };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!press || !event.buttons) return;
    press.isDrag ||= Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) > CLICK_PX;
    if (!press.isDrag) return;
    if (press.isMarking) {
      dragBox(press.voxel, voxelAt(event));
    } else {
      controls.width.valueAsNumber += event.movementX;
      controls.level.valueAsNumber += event.movementY;
    }
    draw();
  });
  canvas.addEventListener("pointerup", () => {
    if (!press) return;
    if (!press.isDrag) axesOf(plane().axis).forEach((axis, n) => (focus[axis] = press.voxel[n]));
    else if (press.isMarking) focusOn(currentBox);
    press = null;
    draw();
  });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());

  // A touchpad sends many small movements where a wheel sends one large.
  let scrolledPx = 0;
  const scroll = (event) => {
    event.preventDefault();
    scrolledPx += event.deltaY;
    if (Math.abs(scrolledPx) < WHEEL_STEP_PX) return;
    step(-Math.sign(scrolledPx));
    scrolledPx = 0;
  };
  canvas.addEventListener("wheel", scroll, { passive: false });
}

function onKey(event) {
  const isSideways = event.key === "ArrowLeft" || event.key === "ArrowRight";
  const isForControl = isSideways && ["range", "radio"].includes(event.target.type);
  if (event.ctrlKey || event.metaKey || event.altKey || isForControl) return;
  if (event.key in SLICE_KEYS) {
    event.preventDefault();
    step(SLICE_KEYS[event.key]);
  }
  if (/^[1-9]$/.test(event.key)) form.querySelectorAll("[name=sequence]")[event.key - 1]?.click();
}

async function start() {
  images = await Promise.all(scan.images.map((slices) => unpackImage(slices, scan.imageShape)));
  layers = await Promise.all(scan.layers.map(unpackLayer));
  form.addEventListener("input", ({ target }) =>
    target === controls.slice ? goTo(target.valueAsNumber) : draw(),
  );
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const button of document.querySelectorAll("[data-focus]")) {
    button.addEventListener("click", () => {
      focus = JSON.parse(button.dataset.focus);
      draw();
    });
  }
  document.getElementById("restore").addEventListener("click", restore);
  addEventListener("keydown", onKey);
  addEventListener("resize", draw);
  listenToPointer();
  listenToMarking();
  restore();
}

start();
