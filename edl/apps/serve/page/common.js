// Names come from users' files, so text enters the page only as text.
export const byId = (id) => document.getElementById(id);
export const bytesOf = (dataAddress) => Uint8Array.from(atob(dataAddress.split(",")[1]), (each) => each.charCodeAt());

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Return the server's JSON. On failure, show the error and return null.
export async function ask(path, request) {
  let answer;
  try {
    answer = await (await fetch(path, request)).json();
  } catch {
    answer = { error: "The server does not answer. Start edl serve again." };
  }
  Object.assign(byId("error"), { hidden: !answer.error, textContent: answer.error ?? "" });
  return answer.error ? null : answer;
}

// The cookie has the token now, so it need not stand in the address bar or the history.
history.replaceState(null, "", location.pathname + location.hash);

export const model = await ask("/page/model");
