// This module shows a list of nodes under a heading.
import { h } from "./dom.js";
import { row } from "./row.js";
import { arrange } from "./steady.js";
import { number } from "./words.js";

// rowList returns nothing for an empty list that has no text for that case. level is that of the heading.
// A bare list has no count, and has only the rows of its listing. The remaining options go to each row.
export function rowList({ id, scope = "", title, listing, empty, note, level = 2, bare, ...options }, page) {
  const rows = bare ? listing.drains : arrange(scope + id, listing.drains);
  const more = listing.total - listing.drains.length;
  if (rows.length === 0 && listing.total === 0 && !empty) return null;
  return h(`section.${id}`, { "data-key": scope + id, id: scope ? undefined : id },
    h(`h${level}.list-title`, null, title, " ", !bare && h("small", null, number(listing.total))),
    rows.length > 0 && h("ol.panel.rows", { "data-key": "rows", "data-list": scope + id }, rows.map((d) => row(d, { ...options, level: level + 1 }, page))),
    rows.length === 0 && listing.total === 0 && h("p.empty", null, empty),
    (more > 0 || note) && h("p.empty", null, more > 0 && `And ${number(more)} more. Find one by its name. `, note));
}
