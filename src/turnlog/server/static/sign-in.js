// The page for a caller whom the server does not know.

import { h } from "./dom.js";
import { card } from "./welcome.js";

const WRONG_TOKEN = "That token is not this server's. A generated one changes at each start.";

/** `error` is the server's refusal. `triedToken` says that the page's own link held a token. */
export function signInView(error, triedToken) {
  if (error.type !== "TokenRequired") {
    const reload = h("button.primary", { type: "button", onclick: () => location.reload() }, "Reload");
    return card("Sign in", h("p", "Sign in to the service that this page belongs to, and then reload it."), h("p", reload));
  }
  const box = h("input", { type: "password", placeholder: "Token or link", "aria-label": "Token", required: true });
  const wrong = h("p.wrong", { role: "alert" }, triedToken && WRONG_TOKEN);
  async function onsubmit(event) {
    event.preventDefault();
    const response = await fetch(`./?${new URLSearchParams({ token: tokenIn(box.value) })}`).catch(() => null);
    if (response?.ok) location.reload();
    else wrong.textContent = response ? WRONG_TOKEN : "The server cannot be reached.";
  }
  return card(
    "Sign in",
    h("p", "Paste the link that ", h("code", "turnlog serve"), " printed, or its token."),
    h("form", { onsubmit }, box, h("button.primary", "Sign in")),
    wrong,
  );
}

function tokenIn(pasted) {
  const query = /\?(token=[^\s#]+)/.exec(pasted);
  return query ? new URLSearchParams(query[1]).get("token") : pasted.trim();
}
