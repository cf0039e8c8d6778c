import { byId, model } from "./common.js";
import { act } from "./review.js";
import { clear } from "./try.js";

function openTab() {
  const tab = model.has_review && location.hash !== "#try" ? "review" : "try";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
    byId(link.hash.slice(1)).hidden = !link.ariaCurrent;
  }
  byId("result").hidden = false;
  clear();
  if (tab === "review") act();
}

document.title = byId("name").textContent = model.name;
byId("guarantees").textContent = model.guarantees.join(" ");
document.querySelector("nav").hidden = !model.has_review;
addEventListener("hashchange", openTab);
openTab();
