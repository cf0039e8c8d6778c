// Labelling the unknowns, a key each.
import { ask, byId, element, model } from "./common.js";
import { ranked, showNothing, showNumber, showOpinion } from "./opinion.js";

const NUMBER_KEYS = [..."1234567890"];
// Undo takes back this tab's own steps, after a reload too. The id is stored only meanwhile, or a duplicate would share it.
const tab = sessionStorage.tab ?? crypto.randomUUID();
sessionStorage.removeItem("tab");
addEventListener("pagehide", () => (sessionStorage.tab = tab));
const field = byId("other-name");
let current = null, isBusy = false, labelsByKey = new Map();

// A key that is pressed before the next picture is up would label it unseen, so it is dropped.
export async function act(action = "", body = {}) {
  if (isBusy) return;
  isBusy = true;
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const state = await ask(`/page/review${action}?tab=${tab}`, action ? request : {});
  if (state) show(state);
  isBusy = false;
}

const decide = (label) => current && act("/decide", { key: current.key, label });

// The second click of a double click would act on the next picture.
const once = (action) => (event) => event.detail > 1 || action();

function show(state) {
  const names = model.is_reader ? [] : [...model.class_names, ...state.added];
  byId("class-names").replaceChildren(...names.map((value) => element("option", { value })));
  current = state.current;
  const left = state.unknown - state.labelled - state.skipped;
  const tally = `${state.labelled} labelled, ${state.skipped} skipped, ${left || "none"} left`;
  byId("tally").textContent = `${state.unknown} of ${state.pictures} ${model.has_cells ? "cells" : "pictures"} are ${model.is_sample ? "sampled" : "unknown"}: ${tally}.`;
  byId("waiting").hidden = byId("skip").hidden = byId("result").hidden = !current;
  byId("reopen").hidden = current || !state.skipped;
  byId("undo").disabled = !state.last;
  byId("undo").lastChild.textContent = state.last ? `Undo: ${state.last}` : "Undo";
  showNothing();
  if (!current) return;
  byId("unknown").src = current.picture;
  byId("source").textContent = current.source;
  if (model.is_reader) return offerReading();
  showOpinion(current);

  // A class of one character is its own key. Others are numbered, in a fixed order if there are keys for all.
  const likeliest = ranked(current.probabilities).map((number) => names[number]);
  const candidates = current.candidates ?? likeliest.slice(0, 3).filter((name) => current.belief[names.indexOf(name)] > 0.05);
  const known = likeliest.length > NUMBER_KEYS.length ? likeliest.slice(0, NUMBER_KEYS.length) : model.class_names;
  const offered = [...known, ...state.added], areKeys = model.class_names.every((name) => name.length === 1);
  const keys = offered.map((name, place) => (areKeys ? name.length === 1 && name : NUMBER_KEYS[place]));
  labelsByKey = new Map(keys.map((key, place) => [key, offered[place]]));
  byId("labels").replaceChildren(
    ...offered.map((name, place) => {
      const properties = { className: candidates.includes(name) ? "candidate" : "", onclick: once(() => decide(name)) };
      return element("button", properties, ...(areKeys || !keys[place] ? [] : [element("kbd", {}, keys[place]), " "]), name);
    }),
  );
}

// Selected, so that Enter accepts it and typing replaces it.
function offerReading() {
  showNumber(current.number, current.opinions);
  field.value = current.number.written;
  field.focus();
  field.select();
}

if (model.is_reader) {
  Object.assign(field, { placeholder: "The number", ariaLabel: "The number", autocomplete: "off" });
  for (const key of document.querySelectorAll("#undo kbd, #skip kbd")) key.textContent = key.textContent === "←" ? "↑" : "↓";
}
if (model.has_cells) Object.assign(field, { placeholder: "A number, or words", required: false });
byId("downloads").hidden = !model.has_cells;
byId(model.is_sample ? "of-unknowns" : "of-a-sample").hidden = true;
byId("train-command").textContent = model.train_command;
byId("calibrate-command").textContent = model.calibrate_command;
byId("skip").onclick = once(() => decide(null));
byId("undo").onclick = once(() => act("/undo"));
byId("reopen").onclick = () => act("/reopen");
byId("other").onsubmit = (event) => {
  event.preventDefault();
  decide(field.value.trim());
  if (model.is_reader) return;
  event.target.reset();
  field.blur();
};
addEventListener("keydown", (event) => {
  const { key, target, repeat, altKey, ctrlKey, metaKey } = event;
  if (key === "Enter" && repeat) event.preventDefault(); // which would accept readings unseen
  if (byId("review").hidden || repeat || altKey || ctrlKey || metaKey) return;
  if (target.matches("input") && !model.is_reader) return;
  const [back, forward] = model.is_reader ? ["ArrowUp", "ArrowDown"] : ["ArrowLeft", "ArrowRight"];
  if (labelsByKey.has(key)) decide(labelsByKey.get(key));
  else if (key === forward) decide(null);
  else if (key === back) act("/undo");
  else return;
  event.preventDefault();
});
