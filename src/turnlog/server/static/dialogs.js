// Dialogs that ask a question, and notices that go away by themselves.

import { h } from "./dom.js";

export function toast(message, tone = "") {
  document.querySelector(".toast")?.remove();
  const element = h(`.toast.${tone}`, { role: "status" }, message);
  document.body.append(element);
  setTimeout(() => element.remove(), 6000);
}

export function complain(error) {
  if (error.name !== "AbortError") toast(error.message, "bad");
}

/**
 * Show a dialog. Its button `confirm` runs `act`, and without one there is only Close. If `act` throws, the dialog
 * stays open and says why, so that nothing typed is lost. Resolves to whether `act` succeeded.
 */
export function ask(title, body, { confirm = null, tone = "primary", act } = {}) {
  const dismiss = h("button", { type: "button", onclick: () => dialog.close() }, confirm ? "Cancel" : "Close");
  const problem = h("p.wrong", { role: "alert" });
  let acting = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (acting) return;
    acting = true;
    try {
      await act();
      dialog.close("done");
    } catch (error) {
      problem.textContent = error.message;
      if (!dialog.open) complain(error);
      acting = false;
    }
  }
  const buttons = h("footer", dismiss, confirm && h(`button.${tone}`, confirm));
  const dialog = h("dialog", { "aria-label": title }, h("form", { onsubmit }, h("h2", title), body, problem, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    };
  });
}

export const field = (label, control) => h("label.field", h("span", label), control);

/** Return whether a key press in a box of several lines means "send". Enter also ends an input method's word. */
export const isSendKey = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;
