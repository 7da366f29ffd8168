// This module asks before an action, and then sends it to the HTTP API. The API checks the login, and refuses requests from other sites.
import { fill, typed } from "./dom.js";
import { announce } from "./outcome.js";
import { serverURL } from "./route.js";
import { withFlags } from "./wrapping.js";

// The API answers within ten seconds.
const answerLimit = 15_000;
const [dialog, question, consequence, reasonLabel, reason, answer, back, proceed] =
  ["confirm", "question", "consequence", "reason-label", "reason", "answer", "back", "proceed"].map((id) => document.getElementById(id));

// pending is the action in the dialog. Its id stays the same if it is sent again, so that ebb carries it out only once.
let pending;

// pressedButton returns the button that has opened the dialog, while that is open.
export const pressedButton = () => (dialog.open ? pending.button : undefined);

const stillOffered = ({ button }) => [...document.querySelectorAll("[data-action]")].some((other) => other.dataset.key === button.dataset.key);

// confirmActions calls changed after each action that ebb has accepted.
export function confirmActions(changed) {
  document.addEventListener("click", ({ target }) => target.dataset.action && ask(target));
  back.addEventListener("click", () => dialog.close());
  proceed.addEventListener("click", async () => {
    const action = pending;
    if (!stillOffered(action)) return finishWith("Not sent: things have changed since this question was opened. Close it, and look at the page again.");
    fill(answer, "Sending…");
    const { error, warnings = [] } = await send(action);
    if (!error) changed();
    if (action === pending && dialog.open) conclude(action, error, warnings);
    else announce(typed(action.what), error ? `: ${error}` : [": accepted", ...warnings].join("; "));
  });
}

function ask(button) {
  const action = JSON.parse(button.dataset.action);
  pending = { ...action, button, id: `page-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}` };
  fill(question, typed(action.what), "?");
  fill(consequence, withFlags(action.consequence));
  fill(answer);
  fill(back, "Go back");
  fill(proceed, `Yes, ${action.label.charAt(0).toLowerCase()}${action.label.slice(1)}`);
  [reason.value, reasonLabel.hidden, proceed.hidden] = ["", !["pause", "cancel"].includes(action.route), false];
  dialog.showModal();
  back.focus();
}

async function send({ route, body, id }) {
  const request = { ...body, id, message: reason.value || undefined, requestedBy: route === "pause" ? "the page" : undefined };
  try {
    const reply = await fetch(serverURL(`v1/${route}`), {
      method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request), signal: AbortSignal.timeout(answerLimit),
    });
    const parsed = await reply.json().catch(() => ({}));
    if (reply.ok && parsed.requestId) return parsed;
    return { error: parsed.error ?? `the server answers with the status ${reply.status}` };
  } catch {
    return { error: "the server does not answer, so the request may or may not have arrived; it is safe to send it again" };
  }
}

// conclude leaves the dialog open if there is something to read.
function conclude(action, error, warnings) {
  if (error) {
    fill(answer, `Not confirmed: ${error}.`);
  } else if (warnings.length > 0) {
    finishWith(`Accepted. Note: ${warnings.join("; ")}.`);
  } else {
    dialog.close();
    announce(typed(action.what), ": accepted.");
  }
}

// finishWith shows a last answer, after which the dialog can only be closed.
function finishWith(text) {
  fill(answer, text);
  fill(back, "Close");
  back.focus();
  [reasonLabel.hidden, proceed.hidden] = [true, true];
}
