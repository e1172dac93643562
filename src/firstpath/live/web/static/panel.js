// The text beside and above the map. Ids come from boards and networks, so all of it goes in as textContent.

import { HEALTH, STALE, ellipse, linkGrade } from "./map.js";

const MOST_NAMED = 12; // anchors in one alert
const GRACE = 10; // s after the start, within which an anchor that is not yet heard is no trouble
const STATUS = { ok: "good", poor: "fair", ambiguous: "fair", coasting: "fair", lost: "bad" };
const VERBS = { enter: "entered", leave: "left", lost: "was lost", found: "was found" };

export const element = (id) => document.getElementById(id);
export const fixed = (value, digits = 2) => (value === null ? "–" : value.toFixed(digits));
export const statusOf = (fix) => (fix.age > STALE ? [`${Math.round(fix.age)} s ago`, "quiet"] : [fix.status, STATUS[fix.status]]);
const signed = (value) => (value === null ? "–" : `${value < -0.005 ? "−" : "+"}${Math.abs(value).toFixed(2)}`);
const degrees = (angle) => Math.round((angle * 180) / Math.PI);

export function timeOfDay(seconds) {
  const moment = new Date(1000 * seconds), today = moment.toDateString() === new Date().toDateString();
  return today ? moment.toLocaleTimeString() : moment.toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" });
}

// Unchanged text is left alone, so that it stays selected and is not read out again.
export function write(node, text, grade) {
  if (node.textContent !== text) node.textContent = text;
  if (grade !== undefined && node.className !== grade) node.className = grade;
}

// A cell is text, or [text, class].
function fill(table, rows) {
  const body = element(table).tBodies[0];
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((cells, index) => {
    const row = body.rows[index] ?? body.insertRow();
    cells.forEach((content, column) => write(row.cells[column] ?? row.insertCell(), ...[content, ""].flat()));
  });
  const section = element(`${table}-section`);
  if (section) section.hidden = !rows.length;
}

export function showDetails({ tags, details, chosen, following }) {
  element("details").hidden = !chosen;
  element("follow").setAttribute("aria-pressed", following);
  const tag = tags.get(chosen), { links = [], zones = [] } = details.get(chosen) ?? {}, lines = [];
  write(element("chosen"), tag?.name ?? chosen);
  if (tag) {
    const { fix } = tag, place = [fix.floor && `floor ${fix.floor}`, zones.length && `in ${zones.join(", ")}`];
    lines.push([statusOf(fix)[0], ...place, tag.name !== chosen && `id ${chosen}`].filter(Boolean).join(" · "));
    if (fix.x !== null) lines.push(`x ${fixed(fix.x)}, y ${fixed(fix.y)}, z ${fixed(fix.z)}, ± ${fixed(ellipse(fix).major)} m`);
    if (Number.isFinite(fix.yaw)) lines.push(`heading ${degrees(fix.yaw)}°${fix.yaw_sd ? ` ± ${degrees(2 * fix.yaw_sd)}°` : ""} from +x`);
  }
  write(element("facts"), lines.join("\n") || "Not heard.");
  fill("links", links.map((link) => [link.anchor, fixed(link.range), [signed(link.misfit), linkGrade(link)], fixed(link.rx_power, 0)]));
}

export function showEvents(events) {
  fill("events", events.map(({ name, event, zone, at }) => [`${name} ${VERBS[event]} ${zone}`.trim(), [timeOfDay(at), "quiet"]]));
}

function anchorAlerts({ anchors, uptime }) {
  const troubled = new Map();
  for (const { anchor, health } of anchors) {
    if (health !== "ok" && (health !== "unheard" || uptime > GRACE)) troubled.set(health, [...troubled.get(health) ?? [], anchor]);
  }
  return [...troubled].map(([health, names]) => {
    const more = names.length > MOST_NAMED ? ` and ${names.length - MOST_NAMED} more` : "";
    return `${names.length > 1 ? "Anchors" : "Anchor"} ${names.slice(0, MOST_NAMED).join(", ")}${more}: ${health}`;
  });
}

export function showStatus(status, fixRate) {
  const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
  write(element("totals"), `${count(status.tags, "tag")} · ${Math.round(fixRate).toLocaleString()} fixes/s`);
  const anchors = [...status.anchors].sort((a, b) => (b.health !== "ok") - (a.health !== "ok"));
  fill("anchors", anchors.map(({ anchor, offset, rejected, health }) =>
    [anchor, signed(offset), rejected === null ? "–" : `${Math.round(100 * rejected)}%`, [health, HEALTH[health] ?? "bad"]]));
  fill("zones", Object.entries(status.zones).map(([zone, tags]) => [zone, tags.toLocaleString()]));
  fill("losses", [status.skipped, status.dropped].flatMap(Object.entries).map(([reason, rows]) => [reason, rows.toLocaleString()]));

  const box = element("alerts");
  const problems = Object.entries(status.problems), findings = status.findings.filter((text) => !problems.flat().includes(text));
  const alerts = [...anchorAlerts(status), ...problems.map((pair) => pair.join(": ")), ...findings];
  while (box.children.length > alerts.length) box.lastChild.remove();
  alerts.forEach((text, index) => write(box.children[index] ?? box.appendChild(document.createElement("p")), text));
  box.hidden = !alerts.length;
}

export function showConnection({ connection, past }) {
  const live = connection === "live";
  write(element("state"), live && past ? "history" : connection, `pill ${!live ? "bad" : past ? "fair" : "good"}`);
  document.body.classList.toggle("stale", !live);
}
