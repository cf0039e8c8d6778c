import { byId, model } from "./common.js";
import { act } from "./review.js";
import { openTables } from "./tables.js";
import { clear } from "./try.js";

function openTab() {
  const tab = model.has_review && location.hash !== "#try" ? "review" : "try";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
  const shown = tab === "review" && model.has_grid ? "tables" : tab;
  for (const section of ["try", "review", "tables"]) byId(section).hidden = section !== shown;
  byId("result").hidden = shown === "tables";
  byId("afterwards").hidden = shown === "try";
  clear();
  if (shown === "review") act();
  if (shown === "tables") openTables();
}

document.title = byId("name").textContent = model.name;
byId("guarantees").textContent = model.guarantees.join(" ");
document.querySelector("nav").hidden = !model.has_review;
addEventListener("hashchange", openTab);
openTab();
