// The user's boxes round tumours, and the command that outlines them.
// A box is { axis, slice, ends }: it was dragged on `slice` across `axis`, and `ends` holds, for each axis, its two
// outermost voxels in either order. An end that is yet to be marked is null.

const marking = document.getElementById("marking");
const [endButtons, steps] = ["[data-end]", "li"].map((selector) => [...marking.querySelectorAll(selector)]);
const [boxList, addButton, commandText, copyButton] = ["boxes", "add", "command", "copy"].map((id) =>
  document.getElementById(id),
);
const boxes = scan.givenHints.map(({ start, shape }) => ({
  axis: scan.firstPlane,
  ends: start.map((first, axis) => [first, first + shape[axis] - 1]),
}));
let currentBox = boxes.at(-1) ?? null;

const isFinished = (box) => !box.ends[box.axis].includes(null);

function blockOf(box) {
  const ends = box.ends.map((pair) => pair.map((end) => end ?? box.slice));
  return { start: ends.map((pair) => Math.min(...pair)), shape: ends.map(([one, other]) => Math.abs(one - other) + 1) };
}

/** In the mask's own axes, whatever way the viewer has turned them. */
function hintOf(box) {
  const { start, shape } = blockOf(box);
  return scan.maskAxes.map(({ axis, isFlipped }) => {
    const first = isFlipped ? scan.shape[axis] - start[axis] - shape[axis] : start[axis];
    return `${first}:${first + shape[axis]}`;
  });
}

/** Two corners in the shown plane. Dragged again on a slice that it reaches, a box keeps its first and last slice. */
function dragBox(from, to) {
  const { axis } = plane();
  const isKept = currentBox && (cut(blockOf(currentBox), axis, focus[axis]) || isOpenAlong(currentBox, axis));
  const ends = isKept ? currentBox.ends : scan.shape.map((size) => (size === 1 ? [0, 0] : [null, null]));
  axesOf(axis).forEach((other, n) => (ends[other] = [from[n], to[n]]));
  if (!currentBox) boxes.push((currentBox = {}));
  Object.assign(currentBox, { axis, slice: focus[axis], ends });
}

function isOpenAlong(box, axis) {
  return box.axis === axis && !isFinished(box);
}

/** So that every plane cuts the box. */
function focusOn(box) {
  const block = blockOf(box);
  focus = focus.map((index, axis) =>
    cut(block, axis, index) || isOpenAlong(box, axis) ? index : block.start[axis] + (block.shape[axis] >> 1),
  );
}

/** While marking, a box is dashed on the slices that it does not reach. */
function drawBoxes(context, toCanvas) {
  if (!marking.open && controls.hint?.checked === false) return;
  const { axis } = plane();
  for (const [number, box] of boxes.entries()) {
    const block = blockOf(box);
    const part = cut(block, axis, block.start[axis]);
    if (!marking.open && !cut(block, axis, focus[axis])) continue;
    context.save();
    if (!cut(block, axis, focus[axis])) {
      context.setLineDash([3 * devicePixelRatio, 7 * devicePixelRatio]);
      context.globalAlpha = 0.7;
    }
    drawLayer(context, toCanvas, scan.hint, part);
    if (boxes.length > 1) {
      const { x, y } = toCanvas.transformPoint({ x: part.left, y: part.top + (axis ? part.height : 0) });
      Object.assign(context, { fillStyle: context.strokeStyle, font: `${14 * devicePixelRatio}px sans-serif` });
      context.fillText(number + 1, x, y - 5 * devicePixelRatio);
    }
    context.restore();
  }
}

function rowOf(box, number) {
  const row = document.getElementById("box-row").content.cloneNode(true);
  const [choose, remove] = row.querySelectorAll("button");
  const sidesMm = blockOf(box).shape.map((size, axis) => Math.round(size * scan.spacingMm[axis]));
  choose.textContent = `Box ${number + 1}: ${isFinished(box) ? `${sidesMm.reverse().join("×")} mm` : "mark its ends"}`;
  choose.ariaPressed = box === currentBox;
  choose.onclick = () => {
    form.querySelectorAll("[name=plane]")[box.axis].checked = true;
    focusOn((currentBox = box));
    draw();
  };
  remove.ariaLabel = `Remove box ${number + 1}`;
  remove.onclick = () => {
    boxes.splice(number, 1);
    if (box === currentBox) currentBox = null;
    draw();
  };
  return row;
}

function showMarking() {
  const isReady = boxes.length > 0 && boxes.every(isFinished);
  const stepNumber = currentBox ? (isReady ? 2 : 1) : 0;
  steps.forEach((step, n) => step.classList.toggle("now", n === stepNumber));
  for (const [n, button] of endButtons.entries()) {
    const end = currentBox?.ends[currentBox.axis][n] ?? null;
    button.disabled = currentBox?.axis !== plane().axis;
    button.querySelector("output").value = end === null ? "" : `: ${counted(currentBox.axis, end) + 1}`;
  }
  boxList.replaceChildren(...boxes.map(rowOf));
  addButton.hidden = !(isReady && currentBox);
  const hints = boxes.map((box) => `--hint ${hintOf(box).join(",")}`);
  const command = isReady ? [scan.command, ...hints, "-o out"].join(" ") : "";
  if (command !== commandText.textContent) {
    commandText.textContent = command;
    copyButton.textContent = "Copy the command";
  }
  commandText.hidden = copyButton.disabled = !isReady;
}

async function copyCommand() {
  getSelection().selectAllChildren(commandText);
  try {
    await navigator.clipboard.writeText(commandText.textContent);
    copyButton.textContent = "Copied";
  } catch {
    copyButton.textContent = "Press Ctrl+C to copy";
  }
}

function listenToMarking() {
  for (const [n, button] of endButtons.entries()) {
    button.addEventListener("click", () => {
      currentBox.ends[currentBox.axis][n] = focus[currentBox.axis];
      draw();
    });
  }
  addButton.addEventListener("click", () => {
    currentBox = null;
    draw();
  });
  marking.addEventListener("toggle", draw);
  copyButton.addEventListener("click", copyCommand);
}
