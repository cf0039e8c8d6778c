// Draws a page of the table review: the grid, the scan with its boxes, and the chosen cell enlarged.
import { byId, element } from "./common.js";

const MARKED_KINDS = ["unknown", "new", "sampled", "unsaved"];
const scan = byId("scan");
let shape = "", squares = new Map(); // the rows and columns that are drawn, and their <td>s by address
let enlargedArea = null, hasOutline = false;

export const columnName = (index) => (index < 26 ? "" : columnName(Math.floor(index / 26) - 1)) + String.fromCharCode(65 + (index % 26));

// Every cell of a page, in reading order. An address is [table, row, column], by ids.
export const addressesOf = (page) =>
  page.tables.flatMap(({ rows, columns }, table) => rows.flatMap((row) => columns.map((column) => [table, row, column])));

// Rebuild the grid only if its rows or columns have changed, and never resize it, so that no cell moves under the cursor.
export function drawGrid(page, cellAt) {
  const wanted = JSON.stringify([page.name, page.tables.map(({ rows, columns }) => [rows, columns])]);
  if (wanted !== shape) {
    [shape, squares] = [wanted, new Map()];
    byId("grid").replaceChildren(...page.tables.map((table, number) => emptyTable(table, number, page.tables.length)));
  }
  const boxes = [];
  for (const address of addressesOf(page)) {
    const { text = "", kind = "empty", area } = cellAt(address);
    const shown = kind === "unknown" ? `?${text}` : text, square = squares.get(`${address}`);
    if (square.textContent !== shown || square.className !== kind) Object.assign(square, { textContent: shown, className: kind });
    if (area && MARKED_KINDS.includes(kind)) boxes.push(boxAt(area, page.size, kind));
  }
  byId("scan-boxes").replaceChildren(...boxes, chosenBox);
  const source = `/page/tables/image/${page.name}`;
  if (scan.getAttribute("src") !== source) Object.assign(scan, { src: source, width: page.size[0], height: page.size[1] });
}

function emptyTable({ rows, columns, cells }, number, count) {
  const heading = (column, index) => {
    const longest = Math.max(...rows.map((row) => cells[`${row},${column}`].text?.length ?? 0));
    return element("th", { scope: "col", style: `width: ${Math.min(Math.max(longest + 3, 6), 22)}ch` }, columnName(index));
  };
  const line = (row, index) => {
    const own = columns.map((column) => {
      const square = Object.assign(element("td"), { address: [number, row, column] });
      squares.set(`${square.address}`, square);
      return square;
    });
    return element("tr", {}, element("th", { scope: "row" }, `${index + 1}`), ...own);
  };
  const caption = count > 1 ? [element("caption", {}, `Table ${number + 1}`)] : [];
  const head = element("thead", {}, element("tr", {}, element("th"), ...columns.map(heading)));
  return element("table", { role: "grid" }, ...caption, head, element("tbody", {}, ...rows.map(line)));
}

function boxAt([left, top, right, bottom], [width, height], className) {
  const sides = { left: left / width, top: top / height, width: (right - left) / width, height: (bottom - top) / height };
  return element("div", { className, style: Object.entries(sides).map(([side, share]) => `${side}: ${100 * share}%`).join(";") });
}
const chosenBox = element("div");

// Mark the chosen cell in the grid and on the scan, and enlarge it. An inserted cell shows where its nearest neighbour is.
export function drawCursor(page, address, cellAt) {
  byId("grid").querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  const square = Object.assign(squares.get(`${address}`), { ariaSelected: "true" });
  const { rows, columns } = page.tables[address[0]];
  const distance = ([, row, column]) => Math.abs(rows.indexOf(row) - rows.indexOf(address[1])) + Math.abs(columns.indexOf(column) - columns.indexOf(address[2]));
  hasOutline = Boolean(cellAt(address).area);
  const others = hasOutline ? [address] : addressesOf(page).filter((each) => each[0] === address[0] && cellAt(each).area);
  const [nearest] = others.sort((first, second) => distance(first) - distance(second));
  enlargedArea = nearest ? cellAt(nearest).area : [0, 0, ...page.size];
  Object.assign(chosenBox, { className: "chosen", hidden: !hasOutline, style: boxAt(enlargedArea, page.size).style.cssText });
  bringIntoView(square, byId("grid"));
  if (hasOutline) bringIntoView(chosenBox, byId("scan-pane"));
  drawEnlarged();
}

// Scroll only the pane. Scrolling the window would take the field off a phone's screen.
function bringIntoView(inner, pane) {
  const [own, frame, margin] = [inner.getBoundingClientRect(), pane.getBoundingClientRect(), 44];
  const beyond = (start, end) => Math.min(own[start] - frame[start] - margin, 0) + Math.max(own[end] - frame[end] + margin, 0);
  pane.scrollBy(beyond("left", "right"), beyond("top", "bottom"));
}

function drawEnlarged() {
  const canvas = byId("enlarged"), pen = canvas.getContext("2d");
  pen.reset();
  if (!enlargedArea || !isScanShown()) return;
  const [left, top, right, bottom] = enlargedArea;
  const scale = Math.min(canvas.height / (bottom - top) / (hasOutline ? 3.2 : 6), canvas.width / (right - left) / 1.2);
  pen.setTransform(scale, 0, 0, scale, (canvas.width - scale * (left + right)) / 2, (canvas.height - scale * (top + bottom)) / 2);
  pen.drawImage(scan, 0, 0);
  const gap = 14 / scale;
  Object.assign(pen, { strokeStyle: "#0072b2", lineWidth: 4 / scale });
  if (hasOutline) pen.strokeRect(left - gap, top - gap, right - left + 2 * gap, bottom - top + 2 * gap);
}
export const isScanShown = () => scan.complete && scan.naturalWidth > 0;
scan.addEventListener("load", drawEnlarged);

// Call `choose` with the address of a cell that is clicked, in the grid or on the scan.
export function onCellClick(choose, currentPage) {
  byId("panes").onmousedown = (event) => event.target.matches("td, img") && event.preventDefault(); // the field keeps the focus
  byId("grid").onclick = ({ target }) => target.address && choose(target.address);
  scan.onclick = ({ offsetX, offsetY }) => {
    const page = currentPage(), [x, y] = [offsetX, offsetY].map((length) => (length * page.size[0]) / scan.clientWidth);
    const areaOf = ([table, row, column]) => page.tables[table].cells[`${row},${column}`].area;
    const distance = ([left, top, right, bottom]) => Math.hypot((left + right) / 2 - x, (top + bottom) / 2 - y);
    const [nearest] = addressesOf(page).filter(areaOf).sort((first, second) => distance(areaOf(first)) - distance(areaOf(second)));
    if (nearest) choose(nearest);
  };
}
