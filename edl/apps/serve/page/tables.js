// The review of whole tables. One field edits the cell under the cursor, as in a spreadsheet.
// A save is sent in the background, so that the person never waits to type the next cell.
import { answerTo, byId, element, model, NO_SERVER, onClick, posting, showError, tab } from "./common.js";
import { addressesOf, columnName, drawCursor, drawGrid, isScanShown, onCellClick } from "./table_grid.js";
import { showStack } from "./table_stack.js";
import { isQueried, keypadFor, LEAST_SEEN_MS } from "./typing.js";

const POLL_MS = 700;
const STATES = {
  unknown: "Unknown. Any text in the field is the reader's best guess.",
  answered: "Read by the reader, and not checked.",
  new: "Newly read, after learning. It is not checked.",
  sampled: "In the random sample. Save it as it is, or correct it.",
  entered: "Entered by hand.",
  unsaved: "Not saved.",
  empty: "Empty.",
};
const field = byId("cell-text");
let stack, page, index = Number(sessionStorage.page ?? 0), cursor; // the cursor is an address on that page
let seen = null; // the entry that the cursor's cell had when the person came to it
let isTyped = false, isInText = false; // whether the field has been changed, and whether arrows move within it
let shownAt = Infinity, isTurning = false;
let openedAt = 0; // the serial of the latest step when this tab opened
let requests = Promise.resolve(); // one at a time, so that their answers come in order
const unsaved = new Map(); // by page and address: what was typed, until the server has it

const inTurn = (request) => (requests = requests.then(request, request));
const keyOf = (address, name = page.name) => `${name} ${address}`;

function cellAt(address) {
  const cell = page.tables[address[0]].cells[`${address[1]},${address[2]}`], typed = unsaved.get(keyOf(address));
  if (!typed) return cell;
  return { ...cell, text: typed.text, ...(typed.error ? { kind: "unsaved" } : { kind: "entered", entry: typed.text }) };
}
const isOnPage = (address) => address && `${address[1]},${address[2]}` in (page.tables[address[0]]?.cells ?? {});

function nameOf([table, row, column]) {
  const { rows, columns } = page.tables[table];
  return `${columnName(columns.indexOf(column))}${rows.indexOf(row) + 1}`;
}

// Show the server's answer. Its page is taken only if it is the one that is open, or if `turnsTo` it.
function show(answer, turnsTo = false) {
  stack = answer;
  const turns = answer.page && answer.page.name !== page?.name;
  if (answer.page && (turnsTo || !turns)) page = answer.page;
  if (page && stack.pages[index]?.name !== page.name) index = Math.max(stack.pages.findIndex(({ name }) => name === page.name), turnsTo ? 0 : index);
  sessionStorage.page = index;
  showStack(stack, index, { openPage: (number) => leaveCell() && openPage(number), place });
  if (!page) return;
  if (answer.page || turnsTo) drawGrid(page, cellAt);
  if (turnsTo) return;
  if (!isOnPage(cursor)) choose(addressesOf(page)[0], isTyped);
  else if (!isTyped && (cellAt(cursor).entry ?? null) !== seen) choose(cursor); // another tab has changed it
}

// Put the cursor on a cell. With `keepsTyped`, what is in the field was typed ahead for it.
function choose(address, keepsTyped = false) {
  cursor = address;
  const { text = "", kind = "empty", entry = null } = cellAt(cursor);
  [seen, isInText, shownAt] = [entry, false, performance.now()];
  byId("cell-name").textContent = nameOf(cursor);
  byId("cell-state").textContent = STATES[kind];
  drawCursor(page, cursor, cellAt);
  if (keepsTyped) return;
  isTyped = false;
  Object.assign(field, { value: text, inputMode: /\p{L}/u.test(text) ? "text" : "decimal" });
  if (document.activeElement === field) field.select();
}

function focusField() {
  field.focus({ preventScroll: !matchMedia("(pointer: coarse)").matches });
  if (!isTyped) field.select();
}

// Open a page at `address`, or else at its first cell of one of these kinds.
async function openPage(number, kinds = ["unsaved", "unknown", "sampled"], address = null) {
  if (!stack.pages[number]) return;
  [isTurning, isTyped, field.value] = [true, false, ""];
  await inTurn(async () => {
    const answer = await answerTo(`/page/tables?index=${number}`);
    showError(answer.error);
    if (answer.page) [index, page] = [number, answer.page];
    if (!answer.error) show(answer, true);
  });
  const addresses = addressesOf(page);
  choose(isOnPage(address) ? address : (addresses.find((each) => kinds.includes(cellAt(each).kind)) ?? addresses[0]), isTyped);
  isTurning = false;
}

// Go to the next cell that waits: later on this page, on a later page, or else from the start. Return whether there is one.
function goToNext(kind) {
  const addresses = addressesOf(page), here = addresses.findIndex((each) => `${each}` === `${cursor}`);
  const waits = (address) => [kind, "unsaved"].includes(cellAt(address).kind);
  const has = (number) => stack.pages[number].name !== page.name && stack.pages[number][kind === "sampled" ? "to_check" : "left"] > 0;
  const later = addresses.slice(here + 1).find(waits), earlier = addresses.slice(0, here).find(waits);
  const numbers = [...stack.pages.keys()], other = numbers.slice(index + 1).find(has) ?? (earlier ? undefined : numbers.find(has));
  if (later) choose(later);
  else if (other !== undefined) openPage(other, [kind, "unsaved"]);
  else if (earlier) choose(earlier);
  else return false;
  return true;
}

// Save the field in the cursor's cell. Return false if it is queried first.
function save(key = "") {
  const typed = { page: page.name, address: cursor, text: field.value.trim(), seen, key, tab, name: nameOf(cursor) };
  if (!key && isQueried(typed.text)) return false;
  const id = keyOf(cursor);
  unsaved.set(id, typed);
  [seen, isTyped] = [typed.text, false];
  showError();
  drawGrid(page, cellAt);
  inTurn(async () => {
    const answer = await answerTo("/page/tables/enter", posting(typed));
    typed.error = answer.error;
    if (!answer.error && unsaved.get(id) === typed) unsaved.delete(id);
    showUnsaved();
    if (!answer.error) return show(answer);
    drawGrid(page, cellAt);
    await refresh(); // so that saving it again replaces what is there now
  });
  return true;
}

function showUnsaved() {
  const failed = [...unsaved.values()].filter(({ error }) => error);
  const item = (typed) => {
    const number = stack.pages.findIndex(({ name }) => name === typed.page);
    const go = onClick(element("button", {}, "Go to it"), () => leaveCell() && openPage(number, [], typed.address).then(focusField));
    const drop = onClick(element("button", {}, "Discard"), () => {
      unsaved.delete(keyOf(typed.address, typed.page));
      showUnsaved(), drawGrid(page, cellAt), choose(cursor, isTyped);
    });
    return element("li", {}, `"${typed.text}" in ${typed.name} of page ${number + 1} is not saved. ${typed.error} `, go, " ", drop);
  };
  byId("unsaved").replaceChildren(...failed.map(item));
  byId("unsaved").hidden = !failed.length;
}

// What was typed is saved when the cursor leaves, as in a spreadsheet. Return whether it may leave.
const leaveCell = () => !isTurning && (!isTyped || save());

function saveAndGoOn(event) {
  event.preventDefault();
  const wasSeen = isScanShown() && event.timeStamp - shownAt >= LEAST_SEEN_MS;
  if (isTurning || !(isTyped || wasSeen)) return;
  const { kind = "empty" } = cellAt(cursor);
  if ((kind !== "empty" || isTyped) && !save()) return;
  const kinds = kind === "sampled" ? ["sampled", "unknown"] : ["unknown", "sampled"];
  if (!kinds.some(goToNext)) choose(cursor);
}

function place({ key, text }) {
  if (!leaveCell()) return;
  field.value = text ?? "";
  save(key);
  choose(cursor);
}

function move(down, right) {
  const { rows, columns } = page.tables[cursor[0]];
  const [row, column] = [rows[rows.indexOf(cursor[1]) + down], columns[columns.indexOf(cursor[2]) + right]];
  const beyond = page.tables[cursor[0] + down];
  if (!leaveCell()) return;
  if (row !== undefined && column !== undefined) choose([cursor[0], row, column]);
  else if (down && beyond) choose([cursor[0] + down, beyond.rows.at(down > 0 ? 0 : -1), beyond.columns[0]]);
  else choose(cursor);
}

// Send an edit that is no entry, and follow it to its page and cell.
async function change(action, bodyOf) {
  if (!leaveCell()) return;
  await inTurn(async () => {
    const body = bodyOf();
    if (!body) return;
    const answer = await answerTo(`/page/tables/${action}`, posting(body));
    showError(answer.error);
    if (answer.error) return refresh();
    show(answer, true);
    if (!answer.page) return refresh();
    choose(isOnPage(answer.cursor) ? answer.cursor : addressesOf(page)[0], isTyped);
  });
  focusField();
}

function undo() {
  if (isTyped) return choose(cursor);
  change("undo", () => {
    const { undo: step } = stack, isAnothers = step && step.tab !== tab && step.serial > openedAt;
    return step && (!isAnothers || confirm(`Undo ${step.title}, which was done in another tab?`)) && { serial: step.serial };
  });
}

function changeLanes() {
  const [action, axis, side] = byId("lanes").value.split(" ");
  [byId("lanes").value, byId("change-lanes").hidden] = ["", true];
  change(action, () => ({ page: page.name, address: cursor, tab, axis, is_after: side === "after" }));
}

async function refresh() {
  const answer = await answerTo(`/page/tables?index=${index}&revision=${page.revision}`);
  if (answer.error || byId("error").textContent === NO_SERVER) showError(answer.error);
  if (!answer.error) show(answer);
}

async function poll() {
  if (!document.hidden && !byId("tables").hidden) await inTurn(refresh);
  setTimeout(poll, POLL_MS);
}

export async function openTables() {
  if (!page) {
    stack = await answerTo("/page/tables?index=-1");
    if (stack.error) return showError(stack.error);
    openedAt = stack.undo?.serial ?? 0;
    await openPage(Math.min(index, stack.pages.length - 1));
    setTimeout(poll, POLL_MS);
  }
  if (matchMedia("(pointer: fine)").matches) focusField();
}

function onKey(event) {
  const { key, target, repeat, isComposing, altKey, ctrlKey, metaKey, shiftKey } = event;
  if (byId("tables").hidden || !page || isComposing || altKey) return;
  if ((ctrlKey || metaKey) && key === "z") return event.preventDefault(), repeat || undo();
  if (ctrlKey || metaKey) return;
  if (target === document.body && /^\S$/u.test(key)) return focusField(); // typing goes on after a click anywhere
  if (target !== field && target !== document.body) return;
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[key];
  if (step && !shiftKey && !(isInText && step[1])) move(...step);
  else if (key === "Enter") repeat || saveAndGoOn(event);
  else if (key === "Escape") showError(), choose(cursor);
  else if (key === "F2") (isInText = true), field.setSelectionRange(field.value.length, field.value.length);
  else if (key === "PageUp" || key === "PageDown") leaveCell() && openPage(index + (key === "PageUp" ? -1 : 1));
  else return;
  event.preventDefault();
}

if (model.has_grid) {
  addEventListener("keydown", onKey);
  addEventListener("beforeunload", (event) => (unsaved.size || isTyped) && event.preventDefault());
  field.oninput = () => (isTyped = true);
  field.onclick = () => (isInText = true);
  byId("entry").after(keypadFor(field));
  byId("entry").onsubmit = saveAndGoOn;
  byId("save").onmousedown = (event) => event.preventDefault();
  byId("scan").addEventListener("load", () => (shownAt = performance.now()));
  onCellClick((address) => leaveCell() && (choose(address), focusField()), () => page);
  onClick(byId("undo-edit"), undo);
  onClick(byId("next-unknown"), () => leaveCell() && (goToNext("unknown"), focusField()));
  onClick(byId("next-sampled"), () => leaveCell() && (goToNext("sampled"), focusField(), scrollTo(0, 0)));
  onClick(byId("change-lanes"), changeLanes);
  // Arrow keys change a closed list's value, so choosing alone must do nothing.
  byId("lanes").onchange = () => (byId("change-lanes").hidden = !byId("lanes").value);
  byId("page-choice").onchange = ({ target }) => leaveCell() && openPage(target.selectedIndex);
  for (const [button, step] of [["previous-page", -1], ["next-page", 1]]) {
    byId(button).onmousedown = (event) => event.preventDefault();
    byId(button).onclick = () => leaveCell() && openPage(index + step);
  }
  onClick(byId("draw-sample"), async () => {
    await change("check", () => ({ size: Number(byId("sample-size").value) }));
    if (cellAt(cursor).kind === "sampled") choose(cursor);
    else goToNext("sampled");
    if (stack.counts.to_check) scrollTo(0, 0);
  });
  // A download waits for the saves before it.
  for (const link of [byId("workbook"), byId("csv")]) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      if (leaveCell()) inTurn(() => element("a", { href: link.href, download: "" }).click());
    });
  }
}
