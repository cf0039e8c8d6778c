// The "Try it" tab: draw, drop or paste an image.
import { ask, byId, bytesOf, element, model, showError } from "./common.js";
import { showNothing, showNumber, showOpinion } from "./opinion.js";

const PEN_WIDTH = 12; // pixels of the pad
const KEY_STEP = 12; // pixels that an arrow key moves the pen
const SENT_SCALE = 0.4; // the drawing is reduced by this factor before it is sent
const pad = byId("pad"), given = byId("given"), ink = pad.getContext("2d", { willReadFrequently: true });
let pen, isDown = false;
let wanted = null, isAsking = false, clearings = 0;

export function clear() {
  Object.assign(ink, { fillStyle: "#fff", strokeStyle: "#111", lineWidth: PEN_WIDTH, lineCap: "round" });
  ink.fillRect(0, 0, pad.width, pad.height);
  wanted = null;
  isDown = false;
  pen = { x: pad.width / 2, y: pad.height / 4 };
  clearings += 1;
  pad.hidden = !model.has_pad;
  given.hidden = true;
  byId("invitation").hidden = false;
  byId("boxes").replaceChildren();
  showNothing();
}

// A reduced copy is quicker to send, and still far finer than the network's input.
const reduced = element("canvas", { width: SENT_SCALE * pad.width, height: SENT_SCALE * pad.height });
function drawing() {
  const context = Object.assign(reduced.getContext("2d", { willReadFrequently: true }), { imageSmoothingQuality: "medium" });
  context.drawImage(pad, 0, 0, reduced.width, reduced.height);
  return bytesOf(reduced.toDataURL());
}

// One request at a time, and always for the latest image, so that the answer follows the pen without a queue.
async function look(image) {
  wanted = image;
  if (isAsking) return;
  byId("result").ariaBusy = isAsking = true;
  while (wanted) {
    const [isFile, before] = [wanted !== pad, clearings];
    const body = isFile ? wanted : drawing();
    wanted = null;
    const found = await ask(`/page/look?with_image=${isFile}`, { method: "POST", body });
    if (found && before === clearings) await show(found);
  }
  byId("result").ariaBusy = isAsking = false;
}

async function show({ opinions, number, scale, image }) {
  let size = reduced;
  if (image) {
    given.src = image;
    given.hidden = false;
    pad.hidden = byId("invitation").hidden = true;
    await given.decode();
    size = { width: given.naturalWidth, height: given.naturalHeight };
    given.style.width = `${Math.min(558, (300 * size.width) / size.height)}px`;
  }
  const box = ([left, top, right, bottom], className) => {
    const [across, down] = [size.width, size.height].map((side) => (length) => `${(100 * length) / scale / side}%`);
    const style = `left: ${across(left)}; top: ${down(top)}; width: ${across(right - left)}; height: ${down(bottom - top)}`;
    return element("div", { className, style });
  };
  const digits = number?.digits.map((digit, place) => box(digit.box, opinions[place].unknown ? "doubted" : "")) ?? [];
  byId("boxes").replaceChildren(...digits, ...(number?.marks.map((mark) => box(mark.box, "")) ?? []));
  if (number) showNumber(number, opinions);
  else showOpinion(opinions[0]);
}

function moveTo(point) {
  if (isDown) {
    ink.beginPath();
    ink.moveTo(pen.x, pen.y);
    ink.lineTo(point.x + 0.01, point.y);
    ink.stroke();
    byId("invitation").hidden = true;
    look(pad);
  }
  pen = point;
}

function lift() {
  isDown = false;
}

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = pad.getBoundingClientRect();
  return { x: ((clientX - left) * pad.width) / width, y: ((clientY - top) * pad.height) / height };
}

pad.onpointerdown = (event) => {
  if (event.button || !event.isPrimary) return;
  pad.setPointerCapture(event.pointerId);
  pen = pointOf(event);
  isDown = true;
  byId("pen").hidden = true;
  moveTo(pen);
};
pad.onpointermove = (event) => event.isPrimary && pad.hasPointerCapture(event.pointerId) && moveTo(pointOf(event));
pad.onpointerup = pad.onpointercancel = (event) => event.isPrimary && lift();
pad.onfocus = () => (byId("keys").hidden = !pad.matches(":focus-visible"));
pad.onblur = () => (byId("pen").hidden = true);
pad.onkeydown = (event) => {
  const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], " ": [0, 0] }[event.key];
  if (!move) return;
  event.preventDefault();
  if (event.key === " ") isDown = !isDown;
  const within = (value, side) => Math.min(Math.max(value, 0), side);
  moveTo({ x: within(pen.x + KEY_STEP * move[0], pad.width), y: within(pen.y + KEY_STEP * move[1], pad.height) });
  Object.assign(byId("pen"), { hidden: false, style: `left: ${(100 * pen.x) / pad.width}%; top: ${(100 * pen.y) / pad.height}%` });
};

async function take(file) {
  if (!file || byId("try").hidden) return;
  clear();
  const isReadable = await file.slice(0, 1).arrayBuffer().then(() => true, () => false);
  if (isReadable && (file.size || file.type)) look(file);
  else showError(`${file.name} is a folder, or cannot be read. Give one image, or review a folder with edl serve --review.`);
}

byId("invitation").textContent = model.is_reader ? "Draw a number" : model.has_pad ? "Draw here" : "Drop an image here";
byId("clear").onclick = clear;
byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => (take(target.files[0]), (target.value = ""));
addEventListener("keydown", ({ key }) => key === "Escape" && !byId("try").hidden && clear());
addEventListener("paste", (event) => take(event.clipboardData.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => (event.preventDefault(), take(event.dataTransfer.files[0])));
