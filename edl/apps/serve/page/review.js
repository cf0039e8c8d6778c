// Labelling the unknowns, a key each.
import { ask, byId, element, model } from "./common.js";
import { ranked, showNothing, showOpinion } from "./opinion.js";

const NUMBER_KEYS = [..."1234567890"];
// Undo takes back this tab's own steps, after a reload too. The id is stored only meanwhile, or a duplicate would share it.
const tab = sessionStorage.tab ?? crypto.randomUUID();
sessionStorage.removeItem("tab");
addEventListener("pagehide", () => (sessionStorage.tab = tab));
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
  const names = [...model.class_names, ...state.added];
  byId("class-names").replaceChildren(...names.map((value) => element("option", { value })));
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

byId("train-command").textContent = model.train_command;
byId("calibrate-command").textContent = model.calibrate_command;
byId("skip").onclick = once(() => decide(null));
byId("undo").onclick = once(() => act("/undo"));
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
  else if (key === "ArrowRight") decide(null);
  else if (key === "ArrowLeft") act("/undo");
  else return;
  event.preventDefault();
});
