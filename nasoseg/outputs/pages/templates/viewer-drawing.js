// Everything is drawn in voxels of the reference scan, and `toCanvas` takes those to pixels.

/** Stretch `part` over a rectangle of voxels; `colours` holds RGBA for each of its 256 values. */
function paint(context, toCanvas, part, colours, { left, top, width, height }) {
  const picture = new ImageData(part.width, part.height);
  const [pixels, table] = [new Uint32Array(picture.data.buffer), new Uint32Array(colours.buffer)];
  for (let y = 0; y < part.height; y++) {
    for (let x = 0; x < part.width; x++) pixels[y * part.width + x] = table[part.at(x, y)];
  }
  const canvas = new OffscreenCanvas(part.width, part.height);
  canvas.getContext("2d").putImageData(picture, 0, 0);
  context.setTransform(toCanvas);
  context.imageSmoothingQuality = "high";
  context.drawImage(canvas, left, top, width, height);
  context.resetTransform();
}

function colourTable(colourOf) {
  return Uint8ClampedArray.from(Array.from({ length: 256 }, (_, value) => colourOf(value)).flat());
}

function greys(level, width) {
  return colourTable((value) => [...Array(3).fill(255 * ((value - level) / width + 0.5)), 255]);
}

/** Along the voxels' edges, as in the RTSTRUCT. */
function edgesOf(part) {
  const path = new Path2D();
  const edge = (x, y, toX, toY) => {
    path.moveTo(part.left + x, part.top + y);
    path.lineTo(part.left + toX, part.top + toY);
  };
  for (let y = 0; y <= part.height; y++) {
    for (let x = 0; x <= part.width; x++) {
      if (part.at(x, y) !== part.at(x - 1, y)) edge(x, y, x, y + 1);
      if (part.at(x, y) !== part.at(x, y - 1)) edge(x, y, x + 1, y);
    }
  }
  return path;
}

function frameOf(part) {
  const path = new Path2D();
  path.rect(part.left, part.top, part.width, part.height);
  return path;
}

function drawLayer(context, toCanvas, layer, part) {
  if (layer.key === "probability") {
    paint(context, toCanvas, part, colourTable((value) => [...layer.colour, 0.6 * value]), part);
    return;
  }
  const path = new Path2D();
  path.addPath(layer.voxels ? edgesOf(part) : frameOf(part), toCanvas);
  context.strokeStyle = `rgb(${layer.colour})`;
  context.lineWidth = (layer.voxels && layer.key !== "unedited" ? 2 : 1.5) * devicePixelRatio;
  context.lineCap = "square";
  context.stroke(path);
}
