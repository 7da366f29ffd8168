// This module shows a state. Each has a sign besides its colour.
import { h } from "./dom.js";

const signs = {
  blocked: "!", draining: "▶", queued: "…", drained: "✓", forced: "!", failed: "✕", paused: "‖", cordoned: "‖", "left cordoned": "‖",
  down: "↓", deleted: "–", "in service": "●",
};

export function badge(state, text = state) {
  return h("span.badge", { "data-state": state }, h("span", { "aria-hidden": "true" }, signs[state]), text);
}
