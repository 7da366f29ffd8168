// This module asks the server for an overview once a second.
import { serverURL } from "./route.js";

const interval = 1000;
// The server answers within four seconds, even when it cannot reach the coordinator.
const silenceLimit = 5000;

// poll calls onOverview with each overview, and onFailure with the cause of each failure. It calls onWake before it asks
// if the browser had suspended the page, as a phone does. It returns a function that makes it ask again at once.
export function poll({ parameters, onOverview, onFailure, onWake }) {
  let timer, latest;
  let answeredAt = Date.now();
  async function refresh() {
    if (Date.now() - answeredAt > silenceLimit) onWake();
    clearTimeout(timer);
    latest?.abort();
    const [own, asked] = [(latest = new AbortController()), parameters()];
    timer = setTimeout(() => own.abort(), silenceLimit);
    const { overview, readOnly, otherLoginHelps, problem, final } = await ask(asked, own.signal);
    if (own !== latest) return;
    clearTimeout(timer);
    answeredAt = Date.now();
    // Asking again with a login that is refused would count against the limit of failed logins.
    if (!final) timer = setTimeout(refresh, interval);
    if (problem) return onFailure(`${problem}. ${final ? "Reload the page to log in" : "Trying again"}.`);
    try {
      onOverview({ ...overview, readOnly, otherLoginHelps, askedToKeep: asked.getAll("keep") });
    } catch (error) {
      onFailure(`the page cannot show ebb's answer (${error}). If ebb has been upgraded, reload the page.`);
    }
  }
  refresh();
  return refresh;
}

async function ask(parameters, signal) {
  try {
    const reply = await fetch(serverURL(`overview?${parameters}`), { signal });
    if (!reply.ok) return { problem: await refusal(reply), final: reply.status === 401 };
    const body = await reply.json();
    return { ...body, problem: body.overview.problem };
  } catch {
    return { problem: "the server does not answer" };
  }
}

// refusal returns the cause in one of ebb's own replies. A proxy's reply is a page, so only its status is shown.
async function refusal(reply) {
  return reply.headers.get("Content-Type")?.startsWith("text/plain") ? (await reply.text()).trim() : `the server answers with the status ${reply.status}`;
}
