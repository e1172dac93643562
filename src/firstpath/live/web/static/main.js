// The page's state, kept up to date from the service's frames.

import { connect } from "./feed.js";
import { listen } from "./gestures.js";
import { TagList } from "./list.js";
import { SiteMap } from "./map.js";
import { element, showConnection, showDetails, showEvents, showStatus } from "./panel.js";
import { browse } from "./past.js";

const COLOURS = ["#2f6fed", "#d6338a", "#0a9bb0", "#8b5cf6", "#e0700b", "#7a8f1e", "#a8663a", "#5b7fa6"];
const TRAIL = 20_000; // ms
const TRAIL_POINTS = 20_000; // of all tags together
const JUMP = 3; // m between fixes, past which a trail starts afresh

const state = {
  site: { anchors: [], zones: [], floors: [] }, floor: null, pictures: new Map(), bounds: [Infinity, Infinity, -Infinity, -Infinity],
  anchors: new Map(), health: new Map(), tags: new Map(), names: new Map(), details: new Map(), chosen: "", following: false,
  connection: "connecting", now: 0, past: null, heat: null, // `now` and `past` are Unix times by the service's clock
};
export const map = new SiteMap(element("map"), state);
const list = new TagList(state, choose);
const history = browse(state, { showFixes: takeFixes, redraw: () => map.redraw() });
const colours = new Map();
let counted;

function include(x, y) {
  const [left, bottom, right, top] = state.bounds;
  state.bounds = [Math.min(left, x), Math.min(bottom, y), Math.max(right, x), Math.max(top, y)];
}

function resetBounds() {
  const { anchors, floors, zones } = state.site;
  state.bounds = [Infinity, Infinity, -Infinity, -Infinity];
  for (const { x, y } of anchors) include(x, y);
  for (const { points } of zones) for (const point of points) include(...point);
  for (const [x1, y1, x2, y2] of floors.flatMap(({ walls, plan }) => (plan ? [...walls, plan.extent] : walls))) {
    include(x1, y1);
    include(x2, y2);
  }
}

function takeSite(site) {
  const floors = site.floors.map(({ floor }) => floor), plans = site.floors.filter(({ plan }) => plan);
  Object.assign(state, { site, names: new Map(), anchors: new Map(site.anchors.map((anchor) => [anchor.anchor, anchor])) });
  state.pictures = new Map(plans.map(({ plan: { url } }) => [url, Object.assign(new Image(), { src: url, onload: () => map.redraw() })]));
  element("simulated").hidden = !site.simulated;
  element("floor").replaceChildren(...floors.map((floor) => new Option(floor ?? "", floor ?? "")).reverse());
  element("floor").hidden = floors.length < 2;
  showFloor(floors.includes(state.floor) ? state.floor : floors[0]);
  resetBounds();
  history.offer();
}

function showFloor(floor) {
  state.floor = floor;
  element("floor").value = floor ?? "";
  history.refresh();
  map.redraw();
}

function takeFixes(fixes) {
  const now = performance.now(), longest = Math.max(TRAIL_POINTS / fixes.length, 2);
  let changed = fixes.length !== state.tags.size || !fixes.length;
  state.tags = new Map(fixes.map((fix) => {
    if (!colours.has(fix.tag)) colours.set(fix.tag, COLOURS[colours.size % COLOURS.length]);
    const tag = state.tags.get(fix.tag) ?? { trail: [], colour: colours.get(fix.tag) };
    const name = fix.name ?? state.names.get(fix.tag) ?? fix.tag, last = tag.trail.at(-1);
    changed ||= name !== tag.name;
    if (state.past) tag.trail = [];
    else if (fix.x !== null && fix.time !== tag.fix?.time) {
      if (last && (Math.hypot(fix.x - last[0], fix.y - last[1]) > JUMP || fix.floor !== tag.fix.floor)) tag.trail = [];
      tag.trail.push([fix.x, fix.y, now]);
      if (fix.status === "ok") include(fix.x, fix.y);
    }
    while (tag.trail.length > longest || tag.trail[0]?.[2] < now - TRAIL) tag.trail.shift();
    return [fix.tag, Object.assign(tag, { fix, name })];
  }));
  if (state.past) state.details = new Map();
  if (state.following) goToChosen();
  list.show(changed);
  show();
}

function takeFrame({ now, site, status, events, names, tags, details }) {
  state.now = now;
  if (site) takeSite(site);
  if (events) showEvents(events);
  if (status) {
    state.health = new Map(status.anchors.map((anchor) => [anchor.anchor, anchor]));
    const seconds = status.uptime - counted?.uptime;
    showStatus(status, seconds > 0 ? Math.max(status.fixes - counted.fixes, 0) / seconds : 0);
    counted = status;
  }
  for (const [tag, name] of names) state.names.set(tag, name);
  if (state.past) return;
  state.details = new Map(details.map(([tag, links, zones]) => [tag, { links, zones }]));
  const keys = Object.keys(tags);
  takeFixes(tags.tag.map((_, row) => {
    const fix = {};
    for (const key of keys) fix[key] = tags[key][row];
    return fix;
  }));
}

function show() {
  showDetails(state);
  showConnection(state);
  map.redraw();
}

function goToChosen() {
  const fix = state.tags.get(state.chosen)?.fix;
  if (!fix || fix.x === null) return;
  if (fix.floor && fix.floor !== state.floor) showFloor(fix.floor);
  if (state.following || !map.shows(...map.pixel(fix.x, fix.y))) map.centre(fix.x, fix.y);
}

function choose(tag) {
  state.chosen = tag;
  state.following &&= Boolean(tag);
  goToChosen();
  history.refresh();
  show();
  list.show();
}

function follow(wanted) {
  state.following = wanted;
  if (wanted) goToChosen();
  show();
}

listen(element("map"), {
  pan(...by) {
    follow(false);
    map.pan(...by);
  },
  zoom: (...by) => map.zoom(...by),
  tap: (...at) => choose(map.tagAt(...at)),
});
element("floor").onchange = ({ target }) => {
  follow(false);
  showFloor(target.value);
};
element("follow").onclick = () => follow(!state.following);
element("unchoose").onclick = () => {
  choose("");
  element("search").focus({ preventScroll: true });
};
document.addEventListener("keydown", ({ key }) => key === "Escape" && choose(""));
element("zoom-in").onclick = () => map.zoom(1.4);
element("zoom-out").onclick = () => map.zoom(1 / 1.4);
element("fit").onclick = () => {
  map.moved = false;
  resetBounds();
  follow(false);
};
connect({
  chosen: () => state.chosen,
  onFrame: takeFrame,
  onState(connection) {
    // While the token is wrong, every new try is also a disconnection.
    if (connection !== "disconnected" || state.connection !== "wrong token") state.connection = connection;
    showConnection(state);
  },
});
