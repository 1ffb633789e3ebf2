"use strict";

const scan = JSON.parse(document.getElementById("scan").textContent);

// A block is { start, shape, voxels }. Its axes point to the patient's head, back and left; a box has no voxels.

function bytesOf(base64) {
  return new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]);
}

async function unpackImage(slices, shape) {
  const [, rows, columns] = shape;
  const voxels = new Uint8Array(shape[0] * rows * columns);
  const context = new OffscreenCanvas(columns, rows).getContext("2d", { willReadFrequently: true });
  for (const [index, slice] of slices.entries()) {
    context.drawImage(await createImageBitmap(bytesOf(slice)), 0, 0);
    const { data } = context.getImageData(0, 0, columns, rows);
    for (let pixel = 0; pixel < rows * columns; pixel++) voxels[index * rows * columns + pixel] = data[4 * pixel];
  }
  return { start: [0, 0, 0], shape, voxels };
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
