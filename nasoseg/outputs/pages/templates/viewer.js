const SCALE_BARS_MM = [500, 200, 100, 50, 20, 10, 5, 2, 1];
const SLICE_KEYS = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1, PageUp: 5, PageDown: -5 };
const LINK_KEYS = { n: "next", p: "previous", escape: "back" };

const form = document.querySelector("form");
const controls = form.elements;
const canvas = document.querySelector("canvas");
let focus = [...scan.focus];
let images, layers, zoom;
let centre; // the point in the middle of the canvas, in voxels from the scan's corner

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const chosen = (name) => form.querySelector(`[name=${name}]:checked`);
const plane = () => scan.planes[chosen("plane").value];
/** From an index to the count from the feet, the back or the left, as `nasoseg complete` takes it; and back again. */
const counted = (axis, index) => (axis ? scan.shape[axis] - 1 - index : index);

const sliceCount = () => counted(plane().axis, focus[plane().axis]);

/** The whole slice fits at a zoom of 1. */
function placement() {
  const axes = axesOf(plane().axis);
  const sizesPx = [canvas.width, canvas.height];
  const fit = Math.min(...axes.map((axis, n) => sizesPx[n] / (scan.shape[axis] * scan.spacingMm[axis])));
  // Axis 0 points to the head, and so runs up the screen.
  const steps = axes.map((axis) => fit * zoom * scan.spacingMm[axis] * (axis ? 1 : -1));
  const offsets = steps.map((step, n) => sizesPx[n] / 2 - step * centre[axes[n]]);
  return { toCanvas: new DOMMatrix([steps[0], 0, 0, steps[1], ...offsets]), pxPerMm: fit * zoom };
}

function draw() {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  const { axis, name, marks } = plane();
  const { toCanvas, pxPerMm } = placement();
  const [width, height] = axesOf(axis).map((other) => scan.shape[other]);

  const slice = cutImage(images[chosen("sequence").value], axis, focus[axis]);
  const colours = greys(controls.level.valueAsNumber, controls.width.valueAsNumber);
  paint(context, toCanvas, slice, colours, { left: 0, top: 0, width, height });
  for (const layer of layers) {
    const part = controls[layer.key].checked && cut(layer, axis, focus[axis]);
    if (part) drawLayer(context, toCanvas, layer, part);
  }
  drawBoxes(context, toCanvas);
  showMarking();

  controls.slice.max = scan.shape[axis] - 1;
  controls.slice.value = sliceCount();
  controls.zoom.value = zoom;
  document.querySelectorAll(".mark").forEach((mark, n) => (mark.textContent = marks[n]));
  document.getElementById("caption").textContent =
    `${name}, ${chosen("sequence").parentNode.textContent}, slice ${sliceCount() + 1} of ${scan.shape[axis]}`;
  const barMm = SCALE_BARS_MM.find((mm) => mm * pxPerMm <= canvas.width / 4) ?? 1;
  const bar = document.getElementById("scale");
  bar.textContent = `${barMm} mm`;
  bar.style.width = `${(barMm * pxPerMm) / devicePixelRatio}px`;
}

/** Bring the focus, along `axis`, to where it would lie on the screen at a zoom of 1. */
function keepInSight(axis) {
  centre[axis] = focus[axis] + 0.5 + (scan.shape[axis] / 2 - focus[axis] - 0.5) / zoom;
}

function setSlice(count) {
  const { axis } = plane();
  focus[axis] = counted(axis, clamp(count, 0, scan.shape[axis] - 1));
  keepInSight(axis);
}

/** The focus stays where it is on the screen. */
function setZoom(wanted) {
  const next = clamp(wanted, 1, Number(controls.zoom.max));
  centre = centre.map((place, axis) => focus[axis] + 0.5 + ((place - focus[axis] - 0.5) * zoom) / next);
  zoom = next;
}

function restore() {
  controls.level.value = scan.white / 2;
  controls.width.value = scan.white;
  [zoom, centre] = [1, scan.shape.map((size) => size / 2)];
  draw();
}

/** The list hands over its settings and its cases in the address, the one way that works from disk in any browser. */
function linkToList() {
  const [settings, order] = location.hash.slice(1).split(";");
  const cases = order?.split("/") ?? [];
  const own = unescape(location.pathname.split("/").at(-2));
  const place = cases.findIndex((name) => unescape(name) === own);
  if (place < 0) return;
  // As in the list, a case goes by its folder, which may have been renamed.
  document.title = document.querySelector("h1").textContent = new URLSearchParams(`name=${cases[place]}`).get("name");
  document.getElementById("back").href = `../index.html#${settings};${cases[place]}`;
  for (const [id, name] of Object.entries({ previous: cases[place - 1], next: cases[place + 1] })) {
    const link = document.getElementById(id);
    if (name) link.href = `../${name}/viewer.html${location.hash}`;
    // The browser's Back button then leads to the list, too.
    link.addEventListener("click", (event) => {
      if (!name || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      location.replace(link.href);
    });
  }
  document.getElementById("position").textContent = `${place + 1} of ${cases.length}`;
  document.querySelector("nav").hidden = false;
}

function onKey(event) {
  const isSideways = event.key === "ArrowLeft" || event.key === "ArrowRight";
  const isForControl = isSideways && ["range", "radio"].includes(event.target.type);
  if (event.ctrlKey || event.metaKey || event.altKey || isForControl) return;
  if (event.key in SLICE_KEYS) {
    event.preventDefault();
    setSlice(sliceCount() + SLICE_KEYS[event.key]);
    draw();
  }
  if (/^[1-9]$/.test(event.key)) form.querySelectorAll("[name=sequence]")[event.key - 1]?.click();
  document.querySelector(`a#${LINK_KEYS[event.key.toLowerCase()]}[href]`)?.click();
}

async function start() {
  linkToList();
  images = await Promise.all(scan.images.map(unpackImage));
  layers = await Promise.all(scan.layers.map(unpackLayer));
  form.addEventListener("input", ({ target }) => {
    if (target === controls.slice) setSlice(target.valueAsNumber);
    if (target === controls.zoom) setZoom(target.valueAsNumber);
    draw();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const button of document.querySelectorAll("[data-focus]")) {
    button.addEventListener("click", () => {
      focus = JSON.parse(button.dataset.focus);
      focus.forEach((_, axis) => keepInSight(axis));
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
