// Below either review: the downloads, and the command that uses the labels.
import { ask, byId, element, model } from "./common.js";

export function showNotes(list, notes = []) {
  if (list.childElementCount !== notes.length) list.replaceChildren(...notes.map((note) => element("li", {}, note)));
  list.hidden = !notes.length;
}

export function showLabelCount(count) {
  const command = model.is_sample ? model.calibrate_command : model.train_command;
  const missing = model.labels_needed - count;
  let advice = model.is_sample ? "They are a random sample, so they are fair to calibrate on:" : "To learn from them, run:";
  if (missing > 0) advice = `${model.is_sample ? "Calibrating" : "Training"} on them takes at least ${missing} more.`;
  if (!command) advice = "An ONNX file cannot be trained or calibrated. Use them with the run that it was exported from.";
  byId("next-step").textContent = `Each label is saved at once. ${advice}`;
  byId("command").hidden = !command || missing > 0;
  if (byId("command").textContent !== command) byId("command").textContent = command; // or a selection would be lost
}

const routes = model.has_grid ? "/page/tables" : "/page/review";
byId("downloads").hidden = !model.has_cells;
byId("of-unknowns").hidden = model.is_sample;
byId("workbook").href = `${routes}/tables.xlsx`;
byId("csv").href = `${routes}/tables.csv`;
byId("workbook").addEventListener("click", async () => (byId("text-columns").textContent = (await ask(`${routes}/workbook`))?.note ?? ""));
