"use strict";

const scan = JSON.parse(document.getElementById("scan").textContent);

// A block is { start, shape, voxels }. Its axes point to the patient's head, back and left; a box has no voxels.

function bytesOf(base64) {
  const letters = atob(base64);
  const bytes = new Uint8Array(letters.length);
  for (let n = 0; n < letters.length; n++) bytes[n] = letters.charCodeAt(n);
  return new Blob([bytes]);
}

/** An image keeps its own axes and spacing; `fromView` takes a block's indices to its own. */
async function unpackImage(image, number) {
  const voxels = new Uint8Array(image.shape[0] * image.shape[1] * image.shape[2]);
  let filled = 0;
  for (const strip of document.querySelectorAll(`[data-image="${number}"]`)) {
    const bitmap = await createImageBitmap(bytesOf(strip.textContent));
    const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d", { willReadFrequently: true });
    context.drawImage(bitmap, 0, 0);
    const { data } = context.getImageData(0, 0, bitmap.width, bitmap.height);
    for (let byte = 0; byte < data.length; byte += 4) voxels[filled++] = data[byte];
  }
  return { ...image, voxels };
}

async function unpackLayer(layer) {
  if (!layer.packed) return layer;
  const stream = bytesOf(layer.packed).stream().pipeThrough(new DecompressionStream("deflate"));
  return { ...layer, voxels: new Uint8Array(await new Response(stream).arrayBuffer()) };
}

/** The axes that run across and down (or up) the plane that cuts `axis`. */
function axesOf(axis) {
  return [2, 1, 0].filter((other) => other !== axis);
}

/** The part of `block` at `index` along `axis`, or null if it has none there. `at` gives 0 outside. */
function cut(block, axis, index) {
  const depth = index - block.start[axis];
  if (depth < 0 || depth >= block.shape[axis]) return null;
  const [across, down] = axesOf(axis);
  const strides = [block.shape[1] * block.shape[2], block.shape[2], 1];
  const [width, height] = [block.shape[across], block.shape[down]];
  const at = (x, y) =>
    x < 0 || y < 0 || x >= width || y >= height
      ? 0
      : block.voxels[depth * strides[axis] + x * strides[across] + y * strides[down]];
  return { left: block.start[across], top: block.start[down], width, height, at };
}

/** Trilinear, and black outside the image. */
function greyAt({ voxels, shape }, i, j, k) {
  const slices = shape[0], rows = shape[1], columns = shape[2];
  if (i < -0.5 || j < -0.5 || k < -0.5 || i > slices - 0.5 || j > rows - 0.5 || k > columns - 0.5) return 0;
  const slice = i | 0, row = j | 0, column = k | 0;
  const u = i > 0 && slice < slices - 1 ? i - slice : 0;
  const v = j > 0 && row < rows - 1 ? j - row : 0;
  const w = k > 0 && column < columns - 1 ? k - column : 0;
  let grey = 0;
  for (let corner = 0; corner < 8; corner++) {
    const up = corner >> 2, down = (corner >> 1) & 1, across = corner & 1;
    const weight = (up ? u : 1 - u) * (down ? v : 1 - v) * (across ? w : 1 - w);
    if (weight) grey += weight * voxels[((slice + up) * rows + row + down) * columns + column + across];
  }
  return grey;
}

/** As `cut`, for an image, which is read at the voxels of the reference scan. The last answer is kept. */
function cutImage(image, axis, index) {
  if (image.last?.axis === axis && image.last.index === index) return image.last;
  const [across, down] = axesOf(axis);
  const [width, height] = [scan.shape[across], scan.shape[down]];
  const pixels = new Uint8ClampedArray(width * height);
  const [di, dj, dk] = image.fromView.map((row) => row[across]);
  for (let y = 0; y < height; y++) {
    const [i, j, k] = image.fromView.map((row) => row[axis] * index + row[down] * y + row[3]);
    for (let x = 0; x < width; x++) pixels[y * width + x] = greyAt(image, i + di * x, j + dj * x, k + dk * x);
  }
  return (image.last = { axis, index, width, height, at: (x, y) => pixels[y * width + x] });
}
