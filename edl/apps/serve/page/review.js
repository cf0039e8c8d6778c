// The review tab: label each image with one key press.
import { showLabelCount, showNotes } from "./afterwards.js";
import { ask, byId, element, model, onClick, posting, tab } from "./common.js";
import { isQueried, keypadFor, LEAST_SEEN_MS } from "./typing.js";
import { ranked, showNothing, showNumber, showOpinion } from "./opinion.js";

const NUMBER_KEYS = [..."1234567890"];
const field = byId("other-name");
let current = null, lastKey = null, labelsByKey = new Map();
let isBusy = false, shownAt = Infinity;
let hasTypedAhead = false; // typed since the last action, so the text is meant for the next image
let wasClicked = false; // the last action was a click, so the text field does not take the focus

// Send an action, show the new state, and return whether the server accepted it.
export async function act(action = "", body = {}) {
  if (isBusy) return false;
  [isBusy, byId("review").ariaBusy, hasTypedAhead] = [true, true, false];
  const state = await ask(`/page/review${action}?tab=${tab}`, action ? posting(body) : {});
  if (state) {
    show(state);
    if (current) await byId("unknown").decode().catch(() => {});
    shownAt = performance.now();
  }
  byId("review").ariaBusy = isBusy = false;
  return Boolean(state);
}

// The event's own time counts, since it may have waited while the page was drawing.
const canAct = (event) => !isBusy && event.timeStamp - shownAt >= LEAST_SEEN_MS;

function actOn(event, action, body) {
  if (!canAct(event)) return;
  wasClicked = event.type === "click" && event.detail > 0;
  if (model.is_reader) field.select(); // so that what is typed meanwhile replaces the old reading
  if (wasClicked) document.activeElement.blur(); // or Space and Enter would press the button again
  act(action, body);
}

const decide = (event, label) => current && actOn(event, "/decide", { key: current.key, label });
const undo = (event) => lastKey && actOn(event, "/undo", { key: lastKey });

async function saveTyped(event) {
  event.preventDefault();
  if (!current || !canAct(event)) return;
  const typed = field.value;
  if (model.is_reader && isQueried(typed.trim())) return;
  [field.value, wasClicked] = ["", false];
  const isSaved = await act("/decide", { key: current.key, label: typed.trim() });
  if (!isSaved) field.value = typed + field.value;
  else if (!model.is_reader && !hasTypedAhead) field.blur();
}

function show(state) {
  const names = model.is_reader ? [] : [...model.class_names, ...state.added];
  byId("class-names").replaceChildren(...names.map((value) => element("option", { value })));
  [current, lastKey] = [state.current, state.last_key];
  const left = state.unknown - state.labelled - state.skipped;
  const tally = `${state.labelled} labelled, ${state.skipped} skipped, ${left || "none"} left`;
  byId("tally").textContent = `${state.unknown} of ${state.images} ${model.has_cells ? "cells" : "images"} are ${model.is_sample ? "sampled" : "unknown"}: ${tally}.`;
  byId("waiting").hidden = byId("skip").hidden = byId("result").hidden = !current;
  byId("reopen").hidden = current || !state.skipped;
  showLabelCount(state.filed);
  showNotes(byId("notes"), model.notes);
  byId("undo").disabled = !state.last;
  byId("undo").lastChild.textContent = state.last ? `Undo: ${state.last}` : "Undo";
  showNothing();
  if (!current) return;
  byId("unknown").src = current.image;
  byId("source").textContent = current.source;
  if (model.is_reader) return offerReading();
  showOpinion(current);

  // One-character class names are their own keys. Others are numbered, in a fixed order if there are enough keys.
  const likeliest = ranked(current.probabilities).map((number) => names[number]);
  const candidates = current.candidates ?? likeliest.slice(0, 3).filter((name) => current.belief[names.indexOf(name)] > 0.05);
  const known = likeliest.length > NUMBER_KEYS.length ? likeliest.slice(0, NUMBER_KEYS.length) : model.class_names;
  const offered = [...known, ...state.added], areKeys = model.class_names.every((name) => name.length === 1);
  const keys = offered.map((name, place) => (areKeys ? name.length === 1 && name : NUMBER_KEYS[place]));
  labelsByKey = new Map(keys.map((key, place) => [key, offered[place]]));
  byId("labels").replaceChildren(
    ...offered.map((name, place) => {
      const key = areKeys || !keys[place] ? [] : [element("kbd", {}, keys[place]), " "];
      const button = element("button", { className: candidates.includes(name) ? "candidate" : "" }, ...key, name);
      return onClick(button, (event) => decide(event, name));
    }),
  );
}

// Put the reading in the text field, selected, so that Enter accepts it and typing replaces it.
function offerReading() {
  showNumber(current.number, current.opinions);
  if (hasTypedAhead) return;
  field.value = current.number.written;
  if (wasClicked) return;
  field.focus();
  field.select();
}

if (model.is_reader) {
  Object.assign(field, { placeholder: "The number", ariaLabel: "The number", autocomplete: "off" });
  byId("other").after(keypadFor(field));
  for (const key of document.querySelectorAll("#undo kbd, #skip kbd")) key.textContent = key.textContent === "←" ? "↑" : "↓";
}
if (model.has_cells) Object.assign(field, { placeholder: "A number, or words", required: false });
onClick(byId("skip"), (event) => decide(event, null));
onClick(byId("undo"), undo);
onClick(byId("reopen"), (event) => actOn(event, "/reopen"));
byId("other").querySelector("button").onmousedown = (event) => event.preventDefault();
byId("other").onsubmit = saveTyped;
field.oninput = () => (hasTypedAhead = true);
addEventListener("keydown", (event) => {
  const { key, target, repeat, isComposing, altKey, ctrlKey, metaKey } = event;
  if (byId("review").hidden || isComposing || altKey || ctrlKey || metaKey) return;
  if (key === "Enter" && (repeat || (target === field && !canAct(event)))) return event.preventDefault();
  if (repeat || (target === field && !model.is_reader)) return;
  const [back, forward] = model.is_reader ? ["ArrowUp", "ArrowDown"] : ["ArrowLeft", "ArrowRight"];
  if (model.is_reader && current && target !== field && /^\S$/u.test(key)) {
    field.focus(); // typing still replaces the reading after a click
    field.select();
    return;
  }
  if (labelsByKey.has(key)) decide(event, labelsByKey.get(key));
  else if (key === forward) decide(event, null);
  else if (key === back) undo(event);
  else return;
  event.preventDefault();
});
