// Names come from users' files, so text enters the page only as text.
export const byId = (id) => document.getElementById(id);
export const bytesOf = (dataAddress) => Uint8Array.from(atob(dataAddress.split(",")[1]), (each) => each.charCodeAt());

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const NO_SERVER = "The server does not answer. Start edl serve again.";
export const posting = (body) => ({ method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
export const showError = (text = "") => Object.assign(byId("error"), { hidden: !text, textContent: text });

// Return the server's JSON. Any failure becomes an object with an `error`.
export async function answerTo(path, request) {
  const response = await fetch(path, request).catch(() => null);
  if (!response) return { error: NO_SERVER };
  return response.json().catch(() => ({ error: `The server answered with status ${response.status}. Its terminal may say why.` }));
}

// Return the server's JSON. On failure, show the error and return null.
export async function ask(path, request) {
  const answer = await answerTo(path, request);
  showError(answer.error);
  return answer.error ? null : answer;
}

// An id for this tab that lasts through a reload. It is stored only during one, or a duplicated tab would share it.
export const tab = sessionStorage.tab ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
sessionStorage.removeItem("tab");
addEventListener("pagehide", () => (sessionStorage.tab = tab));

// A click never focuses the button, and the second click of a double click does nothing.
export function onClick(button, action) {
  button.onmousedown = (event) => event.preventDefault();
  button.onclick = (event) => event.detail > 1 || action(event);
  return button;
}

// The cookie has the token now, so it need not stand in the address bar or the history.
history.replaceState(null, "", location.pathname + location.hash);

export const model = await ask("/page/model");
