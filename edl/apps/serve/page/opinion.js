// The answer, what the network saw, and its beliefs.
import { byId, element, model } from "./common.js";

const MOST_BARS = 12;
export const short = (value) => (value < 0.001 && value > 0 ? value.toExponential(2) : value.toPrecision(3));
export const ranked = (values) => [...values.keys()].sort((first, second) => values[second] - values[first]);

export function showAnswer(text, isUnknown, reason) {
  byId("answer").textContent = text;
  byId("answer").className = `${isUnknown ? "unknown" : ""} ${text.length > 10 ? "long" : ""}`;
  byId("reason").textContent = reason;
}

export function showOpinion(opinion) {
  const { label, unknown, uncertainty: u, candidates } = opinion;
  const why = u > model.threshold ? `is above the threshold of ${short(model.threshold)}` : "is low, but the class is in doubt";
  const likeliest = candidates ? `Candidates: ${candidates.join(" or ") || "none"}.` : `Its best guess is ${label}.`;
  const reason = unknown ? `u = ${short(u)} ${why}.` : `u = ${short(u)}, within the threshold of ${short(model.threshold)}.`;
  const name = label === "unknown" ? `"${label}"` : label;
  if (u > 0.9995 && unknown) showAnswer("unknown", true, "It finds no evidence for any class.");
  else showAnswer(unknown ? "unknown" : name, unknown, `${reason} ${unknown || candidates ? likeliest : ""}`);
  showBeliefs(opinion);
}

export function showNothing() {
  showAnswer("", false, "");
  byId("digits").replaceChildren();
  showBeliefs({ belief: model.class_names.map(() => 0), uncertainty: 1 });
}

export function showBeliefs({ belief, uncertainty, seen }) {
  Object.assign(byId("seen"), { hidden: !seen, className: model.has_pad ? "small" : "" }, seen && { src: seen });
  const shown = belief.length > MOST_BARS ? ranked(belief).slice(0, MOST_BARS - 1) : [...belief.keys()];
  const masses = shown.map((number) => [model.class_names[number], belief[number], "bar"]);
  if (shown.length < belief.length) {
    const rest = belief.reduce((sum, mass, number) => sum + (shown.includes(number) ? 0 : mass), 0);
    masses.push([`${belief.length - shown.length} others`, rest, "bar"]);
  }
  masses.push(["u", uncertainty, "bar u"]);
  const bar = ([title, mass, className]) => element("div", { title, className, style: `width: ${100 * mass}%` });
  byId("mass").replaceChildren(...masses.filter(([, mass]) => mass > 0.002).map(bar));
  byId("beliefs").replaceChildren(
    ...masses.map((each) => {
      const track = element("div", { className: "track" }, bar(each));
      return element("div", {}, element("span", {}, each[0]), track, element("span", {}, each[1].toFixed(3)));
    }),
  );
}
