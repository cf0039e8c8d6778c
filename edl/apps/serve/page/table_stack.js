// Shows what the table review says of the whole stack: its pages, its tally, the check, and entries without a place.
import { showLabelCount, showNotes } from "./afterwards.js";
import { byId, element, onClick } from "./common.js";

const drawn = new Map(); // by list, what it was drawn from. Drawing one again would take the focus from its buttons
const hasChanged = (list, content) => drawn.get(list) !== JSON.stringify(content) && drawn.set(list, JSON.stringify(content));
const count = (number) => number.toLocaleString("en");

function whatIsLeft({ filled, left, to_check }) {
  if (!filled) return "no numbers found";
  return [left && `${count(left)} unknown`, to_check && `${count(to_check)} to check`].filter(Boolean).join(", ") || "done";
}

export function showStack(stack, index, { openPage, place }) {
  const { pages, counts, unplaced } = stack;
  const tally = [`${count(counts.left)} of ${count(counts.filled)} cells are unknown, ${count(counts.entered)} entered, ${count(counts.new)} newly read.`];
  if (stack.notes.length || unplaced.length) tally.push("See the warnings below.");
  if (stack.is_reading) tally.push("Reading more pages…");
  tally.push(stack.is_learning ? "Learning…" : stack.why_no_learning);
  if (hasChanged("tally", tally)) byId("stack-tally").textContent = tally.join(" ");

  const [choice, list] = [byId("page-choice"), byId("page-list")];
  if (choice.length > pages.length) choice.replaceChildren(), list.replaceChildren(); // the server has started again
  pages.forEach((page, number) => {
    if (number === choice.length) {
      choice.append(element("option"));
      list.append(element("li", {}, onClick(element("button"), () => openPage(number))));
    }
    const text = `${page.title}: ${whatIsLeft(page)}`, button = list.children[number].firstChild;
    if (button.textContent !== text) button.textContent = text;
    const short = `${number + 1}. ${page.title.split(/[/\\]/).pop()}: ${whatIsLeft(page)}`;
    if (choice.options[number].text !== short) choice.options[number].text = short;
    button.ariaCurrent = number === index ? "page" : null;
  });
  if (hasChanged("index", [index, pages.length])) choice.selectedIndex = index;
  byId("previous-page").disabled = index === 0;
  byId("next-page").disabled = index >= pages.length - 1;
  showNotes(byId("stack-notes"), stack.notes);

  byId("unplaced").hidden = !unplaced.length;
  byId("unplaced").firstElementChild.textContent = `Entries without a place: ${count(stack.unplaced_count)}`;
  if (hasChanged("unplaced", unplaced.map(({ key }) => key))) {
    byId("unplaced").lastElementChild.replaceChildren(...unplaced.map((entry) => unplacedItem(entry, place)));
  }

  if (hasChanged("check", stack.check)) {
    byId("check").textContent = stack.check || "Check a random sample of the answered cells, to get a bound on the errors in the whole stack.";
  }
  byId("next-sampled").hidden = !counts.to_check;
  byId("draw-sample").textContent = stack.check ? "Draw a new sample" : "Draw a random sample";
  byId("undo-edit").disabled = !stack.undo;
  byId("undo-edit").textContent = stack.undo ? `Undo ${stack.undo.title}` : "Undo";
  showLabelCount(stack.filed);
}

function unplacedItem(entry, place) {
  const image = entry.image ? [element("img", { src: entry.image, alt: "What was written" })] : [];
  const button = onClick(element("button", {}, "Put it in the chosen cell"), () => place(entry));
  return element("li", { className: "row" }, ...image, element("b", {}, entry.text === null ? "(skipped)" : entry.text || "(emptied)"), element("span", { className: "quiet" }, entry.source), button);
}
