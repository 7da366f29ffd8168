// This module keeps the view in the fragment of the URL, so that a link to it works after a reload and behind any path prefix.
import { h, typed } from "./dom.js";

const kinds = ["drain", "node", "request", "find"];

// currentView returns the kind of the view and what it names. Both are undefined for the whole fleet.
export function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const kind = kinds.find((name) => given.get(name));
  return { kind, name: kind && given.get(kind) };
}

export const href = (kind, name) => `#${name ? new URLSearchParams({ [kind]: name }) : ""}`;

export const link = (kind, name) => h("a", { href: href(kind, name), "data-key": `${kind} ${name}` }, typed(name));

// loginLink makes the browser ask for an operator's login, and then leads back to the same view.
export const loginLink = () => h("a", { href: serverURL(`login${location.hash}`), "data-key": "login" }, "Log in as an operator");

// serverURL leaves out any login that the page's own URL has, since fetch refuses such a URL.
export const serverURL = (path) => new URL(path, location.origin + location.pathname);
