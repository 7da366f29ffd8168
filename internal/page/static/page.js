// This module connects the others: it shows each overview, and changes the view.
import { fleetActions } from "./actions.js";
import { alarms, title } from "./alarms.js";
import { confirmActions } from "./confirm.js";
import { copyCommands } from "./copy.js";
import { fill, h } from "./dom.js";
import { follow } from "./feed.js";
import { currentView, href } from "./route.js";
import { keptKeys, pointsAtCommand, updateSteadily } from "./steady.js";
import { clock, localTimes, zoneName } from "./time.js";
import { content } from "./views.js";
import { capital, ms } from "./words.js";

const part = (id) => document.getElementById(id);
const [main, filter] = [part("main"), part("filter")];
let shown;

function parameters() {
  const { kind, name } = currentView();
  return new URLSearchParams([...(kind ? [[kind, name]] : []), ...keptKeys().map((key) => ["keep", key])]);
}

function say(contact, words, ...lines) {
  document.body.dataset.contact = contact;
  fill(part("contact"), words);
  fill(part("alerts"), lines);
}

function lose(cause) {
  document.title = "Lost contact · ebb";
  const age = shown ? ` What is shown is from ${clock(shown.now, Date.now())}.` : "";
  const warning = h("p.warning", { "data-key": "lost" }, `Lost contact: ${cause}${age}`);
  updateSteadily(shown, () => say("lost", "Not live", warning, shown && alarms(shown)));
}

function show(overview) {
  const page = (shown = { ...overview, now: ms(overview.now), view: currentView() });
  const held = pointsAtCommand() && main.hasChildNodes();
  document.title = title(page);
  updateSteadily(page, () => {
    say("live", held ? "Held" : "Live", alarms(page));
    if (held) return;
    fill(part("cluster"), page.cluster);
    fill(part("about"), `Times are in ${zoneName()}.`, page.readOnly && ` The page is read-only: ${page.readOnly}.`);
    fill(part("fleet-actions"), fleetActions(page));
    fill(part("warnings"), (page.warnings ?? []).map((warning) => h("p.warning", null, capital(localTimes(warning, page)))));
    fill(main, content(page));
  });
}

function showSearchText() {
  const { kind, name } = currentView();
  filter.value = kind === "find" ? name : "";
}

const refresh = follow({ parameters, show, lose });
showSearchText();
confirmActions(refresh);
copyCommands();
document.addEventListener("visibilitychange", () => document.hidden || refresh());

addEventListener("hashchange", () => {
  showSearchText();
  fill(main);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  refresh();
});

let typing;
filter.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    // A search is one entry in the history, however many keys it takes.
    history[currentView().kind === "find" ? "replaceState" : "pushState"](null, "", href("find", filter.value.trim()));
    fill(main);
    refresh();
  }, 200);
});
