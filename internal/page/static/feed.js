// This module asks the server for an overview once a second.
import { serverURL } from "./route.js";

const interval = 1000;
// The server answers within four seconds, even when it cannot reach the coordinator.
const silenceLimit = 5000;

// follow calls show with each overview, and lose with the cause of each failure. It returns a function that makes it ask again at once.
export function follow({ parameters, show, lose }) {
  let timer, latest;
  async function refresh() {
    clearTimeout(timer);
    latest?.abort();
    const own = (latest = new AbortController());
    const { overview, readOnly, problem, final } = await ask(parameters(), own.signal);
    if (own.signal.aborted) return;
    // Asking again with a login that is refused would count against the limit of failed logins.
    if (!final) timer = setTimeout(refresh, interval);
    if (problem) lose(`${problem}. ${final ? "Reload the page to log in" : "Trying again"}.`);
    else show({ ...overview, readOnly });
  }
  refresh();
  return refresh;
}

async function ask(parameters, replaced) {
  try {
    const reply = await fetch(serverURL(`overview?${parameters}`), { signal: AbortSignal.any([replaced, AbortSignal.timeout(silenceLimit)]) });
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
