// Shows the answer, the input that the network saw, and its beliefs.
import { ask, byId, bytesOf, element, model } from "./common.js";

const MOST_BARS = 12;
export const short = (value) => (value < 0.001 && value > 0 ? value.toExponential(2) : value.toPrecision(3));
export const ranked = (values) => [...values.keys()].sort((first, second) => values[second] - values[first]);

export function showAnswer(text, isUnknown, reason) {
  byId("answer").textContent = text;
  byId("answer").className = `${isUnknown ? "unknown" : ""} ${text.length > 10 ? "long" : ""}`;
  byId("reason").textContent = reason;
}

const titled = (reason) => `${reason[0].toUpperCase()}${reason.slice(1)}:`;

export function showOpinion(opinion) {
  byId("digits").replaceChildren();
  const { label, unknown, reason, explanation, familiarity, candidates } = opinion;
  const sentences = [explanation];
  if (reason !== "blank" && reason !== "several" && familiarity !== null) sentences.push(`Familiarity ${(100 * familiarity).toFixed(1)}%.`);
  if (candidates) sentences.push(`Candidates: ${candidates.join(" or ") || "none"}.`);
  else if (unknown && opinion.uncertainty < 0.9995) sentences.push(`Its best guess is ${label}.`);
  if (unknown) sentences.unshift(titled(reason));
  const name = label === "unknown" ? `"${label}"` : label;
  showAnswer(unknown ? "unknown" : name, unknown, sentences.join(" "));
  showBeliefs(opinion);
}

const WITHOUT_A_NUMBER = { blank: "It finds no writing.", several: "It finds more than one number.", unfamiliar: "Some of it is not a number." };

export function showNumber({ digits, written, unknown, reason, doubt }, opinions) {
  const buttons = digits.map(({ label, uncertainty }, place) =>
    element("button", { onclick: () => pick(place) }, element("img", { src: opinions[place].seen, alt: "" }), `${label}, u ${short(uncertainty)}`),
  );
  const pick = (chosen) => {
    buttons.forEach((button, place) => (button.ariaPressed = place === chosen));
    showBeliefs(opinions[chosen]);
  };
  showNothing();
  byId("digits").replaceChildren(...buttons);
  const sentences = [WITHOUT_A_NUMBER[reason] ?? `Its doubt is ${short(doubt)}.`];
  if (unknown) sentences.unshift(titled(reason));
  if (unknown && written) sentences.push(`Its best reading is ${written}.`);
  if (digits.length) sentences.push("Choose a digit to see its beliefs.");
  showAnswer(unknown ? "unknown" : written, unknown, sentences.join(" "));
  if (digits.length) pick(ranked(digits.map(({ uncertainty }) => uncertainty))[0]);
}

// Fetch the nearest training images only on request, as the server must first go through them all.
async function showNearest() {
  const { hidden, src } = byId("seen");
  if (hidden || !byId("why").open) return byId("nearest").replaceChildren();
  if (!byId("nearest").childElementCount) byId("nearest").textContent = "Looking through the training images…";
  const found = await ask("/page/nearest", { method: "POST", body: bytesOf(src) });
  if (!found || byId("seen").hidden || src !== byId("seen").src) return;
  const shown = ({ image, label, source }) =>
    element("div", { title: source }, element("img", { src: image, alt: source }), label);
  byId("nearest").replaceChildren(...(found.nearest?.map(shown) ?? ["The run's training images cannot be found."]));
}
Object.assign(byId("why"), { ontoggle: showNearest, hidden: model.is_reader });

export function showNothing() {
  showAnswer("", false, "");
  byId("digits").replaceChildren();
  showBeliefs({ belief: model.class_names.map(() => 0), uncertainty: 1 });
}

export function showBeliefs({ belief, uncertainty, seen }) {
  Object.assign(byId("seen"), { hidden: !seen, className: model.has_pad ? "small" : "" }, seen && { src: seen });
  showNearest();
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
      return element("div", {}, element("span", {}, each[0]), track, element("span", {}, each[2] === "bar u" ? short(each[1]) : each[1].toFixed(3)));
    }),
  );
}
