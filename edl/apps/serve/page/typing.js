// What both reviews need when a person types a number.
import { element, model, onClick, showError } from "./common.js";

export const LEAST_SEEN_MS = 150; // an action that comes sooner was meant for the image or the cell before
const ONE_NUMBER = new RegExp(`^\\+?(?:${model.number_pattern})$`);
const ONLY_FIGURES = /^[-+.,/:()%\d]*\d[-+.,/:()%\d]*$/;
let queried = null;

// Query an impossible number, such as 9..880 or --5, once. Saving the same text again keeps it.
export function isQueried(text) {
  const isImpossible = ONLY_FIGURES.test(text) && !ONE_NUMBER.test(text) && text !== queried;
  queried = isImpossible ? text : null;
  if (isImpossible) showError(`${text} is not a number. Correct it, or save again to keep it.`);
  return isImpossible;
}

// Give a field a phone's numeric keyboard. Return the keys that such a keyboard lacks.
export function keypadFor(field) {
  field.inputMode = "decimal";
  const keys = [..."-.,/:"].map((sign) => {
    const key = element("button", { type: "button" }, sign);
    key.onmousedown = (event) => event.preventDefault();
    key.onclick = () => {
      field.setRangeText(sign, field.selectionStart, field.selectionEnd, "end");
      field.dispatchEvent(new Event("input"));
    };
    return key;
  });
  const letters = onClick(element("button", { type: "button", ariaLabel: "Switch between letters and digits" }, "abc"), () => {
    field.inputMode = field.inputMode === "text" ? "decimal" : "text";
    field.blur(); // a phone changes its keyboard only as a field takes the focus
    field.focus();
  });
  return element("div", { className: "row keypad" }, ...keys, letters);
}
