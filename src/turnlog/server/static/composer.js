// The box that steers a running turn, or submits a prompt for a worker.

import { change, stop } from "./actions.js";
import { newKey } from "./api.js";
import { caller, may } from "./caller.js";
import { complain, isSendKey } from "./dialogs.js";
import { h, icon, put } from "./dom.js";

const WORDS = {
  steer: { label: "Steering", placeholder: "Steer the running turn…" },
  submit: { label: "Prompt", placeholder: "Submit a prompt…" },
};
const MISSED_ITS_TURN = "The turn has ended, so this was not sent. Your text is kept.";
const OVERTAKES = "If you submit this, the calls that wait for approval will not run.";

/** The unsent text of each session, kept while another session is shown. */
const drafts = new Map();

export function composer(id) {
  // `mode` is what the text was typed as. It outlasts the turn, so that Enter never does something else with it.
  if (!drafts.has(id)) drafts.set(id, { text: "", mode: null, key: newKey() });
  const draft = drafts.get(id);
  let work = null;
  let sending = false;

  const box = h("textarea", { rows: 1, oninput, onkeydown, onblur: () => setTimeout(draw) }, draft.text);
  const queue = h("input.queue", { placeholder: "Queue", "aria-label": "Queue", title: "The last prompt was not in the default queue." });
  const steerButton = h("button", { type: "button", onclick: () => send("steer") }, "Send");
  const submitButton = h("button", { type: "button", onclick: () => send("submit") });
  const stopButton = h("button", { type: "button", onclick: (event) => event.detail < 2 && stop(id) });
  const note = h("p.note", { role: "status" });
  const element = h(".composer", { hidden: true }, note, h(".line", box, queue, submitButton, steerButton, stopButton));

  const possible = () => ({ steer: work.turn != null && may("send"), submit: work.takesPrompts && may("submit") });
  const mode = () => draft.mode ?? (possible().submit && !possible().steer ? "submit" : "steer");

  function oninput() {
    draft.mode = box.value ? mode() : null;
    Object.assign(draft, { text: box.value, key: newKey() });
    draw();
  }

  function onkeydown(event) {
    if (!isSendKey(event)) return;
    event.preventDefault();
    send(mode());
  }

  async function send(how) {
    const { text, key } = draft;
    if (sending || !text.trim() || !possible()[how]) return;
    if (how === "submit" && !queue.hidden && !queue.value.trim()) {
      queue.focus();
      return complain(new Error("Name the queue. This session's last prompt was not in the default one."));
    }
    sending = true;
    try {
      // Only a caller who may withdraw a message can tie it to its turn.
      const turn = work.canTie && may("withdraw") ? work.turn : null;
      if (how === "steer") await change(id, "send", { content: text, key, turn });
      else await change(id, "submit", { prompt: text, key, queue: queue.hidden ? null : queue.value.trim() });
      if (box.value.startsWith(text)) write(box.value.slice(text.length));
    } catch (error) {
      complain(error);
    } finally {
      sending = false;
    }
  }

  function write(text) {
    box.value = text;
    oninput();
  }

  function draw() {
    if (!work) return;
    const { steer, submit } = possible();
    const missedItsTurn = draft.mode === "steer" && !steer;
    // A box that vanished under the user's fingers would turn their next keys into commands.
    box.hidden = !(steer || submit || draft.text || document.activeElement === box);
    box.ariaLabel = WORDS[mode()].label;
    box.placeholder = steer || submit ? WORDS[mode()].placeholder : "The turn has ended.";
    box.rows = Math.min(box.value.split("\n").length, 8);
    const overtakes = mode() === "submit" && draft.text && work.approvals.length > 0;
    setText(note, missedItsTurn ? MISSED_ITS_TURN : overtakes ? OVERTAKES : "");
    queue.hidden = !submit || caller.limited || work.prompt?.defaultQueue !== false;
    // The buttons stay where they were when a turn ends, so that a late click does not submit the draft.
    steerButton.hidden = !(steer || missedItsTurn);
    submitButton.hidden = !submit || (steer && !draft.text);
    setText(submitButton, steer ? "Queue for later" : missedItsTurn ? "Submit as a prompt" : "Submit");
    steerButton.classList.toggle("primary", mode() === "steer");
    submitButton.classList.toggle("primary", mode() === "submit");
    submitButton.disabled = !draft.text.trim();
    steerButton.disabled = submitButton.disabled || !steer;
    const isBusy = work.turn != null || work.unfinished;
    stopButton.hidden = !may("cancel") || !(isBusy || missedItsTurn);
    stopButton.disabled = work.stopping || !isBusy;
    setText(stopButton, work.stopping ? "Stopping…" : "Stop", icon("stop"));
    element.hidden = box.hidden && stopButton.hidden;
  }

  return {
    element,
    focus: () => box.focus(),
    /** Put `text` in the box, after what is there. */
    add(text) {
      write(box.value ? `${box.value}\n${text}` : text);
      box.focus();
    },
    show(latest) {
      work = latest;
      draw();
    },
  };
}

/** Change only what differs. Replacing a button's children between a press and its release would lose the click. */
function setText(element, text, picture) {
  if (element.textContent !== text) put(element, picture, text || null);
}
