// The tables beside the map. Ids come from boards and networks, so all text goes in as textContent.

import { HEALTH, STALE, ellipse, linkGrade } from "./map.js";

const MOST_ROWS = 200;
const STATUS = { ok: "good", poor: "fair", ambiguous: "fair", coasting: "fair", lost: "bad" };
const order = new Intl.Collator(undefined, { numeric: true }).compare;

export const element = (id) => document.getElementById(id);
const fixed = (value, digits = 2) => (value === null ? "–" : value.toFixed(digits));
const signed = (value) => (value === null ? "–" : `${value < -0.005 ? "−" : "+"}${Math.abs(value).toFixed(2)}`);

// Rows are reused, so that one under a finger is still there when the finger lifts. A cell is text, or [text, class].
function fill(table, rows) {
  const body = element(table).tBodies[0];
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((cells, index) => {
    const row = body.rows[index] ?? body.insertRow();
    cells.forEach((content, column) => {
      const [text, grade = ""] = [content].flat(), cell = row.cells[column] ?? row.insertCell();
      if (cell.textContent !== text) cell.textContent = cell.title = text;
      cell.className = grade;
    });
  });
  return [...body.rows];
}

export function showTags({ tags, links, chosen }) {
  const ids = [...tags.keys()].sort(order).slice(0, MOST_ROWS);
  if (tags.has(chosen) && !ids.includes(chosen)) ids.unshift(chosen);
  const rows = fill("tags", ids.map((id) => {
    const { fix } = tags.get(id), digits = Math.max(Math.abs(fix.x), Math.abs(fix.y)) < 100 ? 2 : 1;
    const status = fix.age > STALE ? [`${Math.round(fix.age)} s ago`, "quiet"] : [fix.status, STATUS[fix.status]];
    return [id, fixed(fix.x, digits), fixed(fix.y, digits), fixed(fix.z), fixed(fix.x === null ? null : ellipse(fix).major), status];
  }));
  rows.forEach((row, index) => {
    row.dataset.tag = ids[index];
    row.classList.toggle("chosen", ids[index] === chosen);
    row.style.setProperty("--colour", tags.get(ids[index]).colour);
  });
  element("tags").hidden = !tags.size;
  element("no-tags").hidden = tags.size > 0;
  element("more-tags").textContent = tags.size > ids.length ? `and ${tags.size - ids.length} more: choose one on the map` : "";

  const shown = tags.size === 1 ? ids[0] : chosen;
  element("links-section").hidden = !links.has(shown);
  element("chosen").textContent = shown;
  fill("links", (links.get(shown) ?? []).map((link) =>
    [link.anchor, fixed(link.range), [signed(link.misfit), linkGrade(link)], fixed(link.rx_power, 0)]));
}

export function showStatus(status, fixRate) {
  const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
  element("totals").textContent = `${count(status.tags, "tag")} · ${Math.round(fixRate).toLocaleString()} fixes/s`;
  const troubled = (anchor) => Number(anchor.health !== "ok");
  const anchors = status.anchors.length > MOST_ROWS ? [...status.anchors].sort((a, b) => troubled(b) - troubled(a)) : status.anchors;
  fill("anchors", anchors.slice(0, MOST_ROWS).map(({ anchor, offset, rejected, health }) =>
    [anchor, signed(offset), rejected === null ? "–" : `${Math.round(100 * rejected)}%`, [health, HEALTH[health]]]));

  const problems = Object.entries(status.connections).filter(([, problem]) => problem).map((pair) => pair.join(": "));
  element("findings").replaceChildren(...[...problems, ...status.findings].map((text) =>
    Object.assign(document.createElement("li"), { textContent: text })));
  const losses = [...Object.entries(status.skipped), ...Object.entries(status.dropped)];
  element("losses-section").hidden = !losses.length;
  fill("losses", losses.map(([reason, number]) => [reason, number.toLocaleString()]));
}

export function showConnection(live) {
  Object.assign(element("state"), { textContent: live ? "live" : "disconnected", className: `pill ${live ? "good" : "bad"}` });
}
