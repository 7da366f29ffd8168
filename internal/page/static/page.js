// This module connects the others: it shows each overview, and changes the view.
import { fleetActions } from "./actions.js";
import { alarms, title } from "./alarms.js";
import { confirmActions } from "./confirm.js";
import { copyCommands } from "./copy.js";
import { fill, h } from "./dom.js";
import { poll } from "./poll.js";
import { currentView, href, loginLink } from "./route.js";
import { keptKeys, pointsAtCommand, updateSteadily } from "./steady.js";
import { clock, localTimes, zoneName } from "./time.js";
import { content } from "./views.js";
import { capital, ms } from "./words.js";
import { withFlags } from "./wrapping.js";

const part = (id) => document.getElementById(id);
const [main, filter] = [part("main"), part("filter")];
let shown;

function parameters() {
  const { kind, name } = currentView();
  return new URLSearchParams([...(kind ? [[kind, name]] : []), ...keptKeys().map((key) => ["keep", key])]);
}

// showContact says whether what the page shows is true now. If it may not be, the page loses its colours.
function showContact(live, words) {
  document.body.dataset.contact = live ? "live" : "stale";
  fill(part("contact"), words);
}

function showFailure(cause) {
  document.title = "Lost contact · ebb";
  showContact(false, "Not live");
  const age = shown ? ` What is shown is from ${clock(shown.now, Date.now())}.` : "";
  const warning = h("p.warning", { "data-key": "lost" }, `Lost contact: ${cause}${age}`);
  updateSteadily(shown, () => fill(part("alerts"), warning, shown && alarms(shown)));
}

function showOverview(overview) {
  const page = { ...overview, now: ms(overview.now), view: currentView() };
  const held = pointsAtCommand() && main.hasChildNodes();
  document.title = title(page);
  updateSteadily(page, () => {
    fill(part("alerts"), alarms(page));
    if (held) return;
    fill(part("cluster"), page.cluster);
    fill(part("about"), `Times are in ${zoneName()}.`, page.readOnly && withFlags(` The page is read-only: ${page.readOnly}. `), page.otherLoginHelps && loginLink());
    fill(part("fleet-actions"), fleetActions(page));
    fill(part("warnings"), (page.warnings ?? []).map((warning) => h("p.warning", null, withFlags(capital(localTimes(warning, page))))));
    fill(main, content(page));
  });
  showContact(!page.stale, page.stale ? "Not live" : held ? "Held" : "Live");
  shown = page;
}

function showSearchText() {
  const { kind, name } = currentView();
  filter.value = kind === "find" ? name : "";
}

const refresh = poll({ parameters, onOverview: showOverview, onFailure: showFailure, onWake: () => showContact(false, "Connecting") });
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
