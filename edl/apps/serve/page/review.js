// Labelling the unknowns, a key each.
import { ask, byId, element, model } from "./common.js";
import { ranked, showNothing, showOpinion } from "./opinion.js";

const NUMBER_KEYS = [..."1234567890"];
const names = model.class_names;
let current = null, isBusy = false, labelsByKey = new Map();

// A key that is pressed before the next picture is up would label it unseen, so it is dropped.
export async function act(action = "", body = {}) {
  if (isBusy) return;
  isBusy = true;
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const state = await ask(`/page/review${action}`, action ? request : {});
  if (state) show(state);
  isBusy = false;
}

const decide = (label) => current && act("/decide", { key: current.key, label });

function show(state) {
  current = state.current;
  const left = state.unknown - state.labelled - state.skipped;
  const tally = `${state.labelled} labelled, ${state.skipped} skipped, ${left || "none"} left`;
  byId("tally").textContent = `${state.unknown} of ${state.pictures} pictures are unknown: ${tally}.`;
  byId("waiting").hidden = byId("skip").hidden = byId("result").hidden = !current;
  byId("reopen").hidden = current || !state.skipped;
  byId("undo").disabled = !state.last;
  byId("undo").lastChild.textContent = state.last ? `Undo: ${state.last}` : "Undo";
  showNothing();
  if (!current) return;
  byId("unknown").src = current.picture;
  byId("source").textContent = current.source;
  showOpinion(current);

  // A class of one character is its own key. Others are numbered, in a fixed order if there are keys for all.
  const likeliest = ranked(current.probabilities).map((number) => names[number]);
  const candidates = current.candidates ?? likeliest.slice(0, 3).filter((name) => current.belief[names.indexOf(name)] > 0.05);
  const offered = names.length > NUMBER_KEYS.length ? likeliest.slice(0, NUMBER_KEYS.length) : names;
  const areKeys = names.every((name) => name.length === 1);
  labelsByKey = new Map(areKeys ? names.map((name) => [name, name]) : offered.map((name, place) => [NUMBER_KEYS[place], name]));
  byId("labels").replaceChildren(
    ...offered.map((name, place) => {
      const properties = { className: candidates.includes(name) ? "candidate" : "", onclick: () => decide(name) };
      return element("button", properties, ...(areKeys ? [] : [element("kbd", {}, NUMBER_KEYS[place]), " "]), name);
    }),
  );
}

byId("class-names").append(...names.map((value) => element("option", { value })));
byId("train-command").textContent = model.train_command;
byId("calibrate-command").textContent = model.calibrate_command;
byId("skip").onclick = () => decide(null);
byId("undo").onclick = () => act("/undo");
byId("reopen").onclick = () => act("/reopen");
byId("other").onsubmit = (event) => {
  event.preventDefault();
  decide(byId("other-name").value.trim());
  event.target.reset();
  byId("other-name").blur();
};
addEventListener("keydown", (event) => {
  const { key, target, repeat, altKey, ctrlKey, metaKey } = event;
  if (byId("review").hidden || target.matches("input") || repeat || altKey || ctrlKey || metaKey) return;
  if (labelsByKey.has(key)) decide(labelsByKey.get(key));
  else if (["ArrowRight", "s"].includes(key)) decide(null);
  else if (["ArrowLeft", "Backspace", "u", "z"].includes(key)) act("/undo");
  else return;
  event.preventDefault();
});
