// The page's state, kept up to date from the service's frames.

import { listen } from "./gestures.js";
import { SiteMap } from "./map.js";
import { element, showConnection, showStatus, showTags } from "./panel.js";

const COLOURS = ["#2f6fed", "#d6338a", "#0a9bb0", "#8b5cf6", "#e0700b", "#7a8f1e", "#a8663a", "#5b7fa6"];
const TRAIL = 20_000; // ms
const TRAIL_POINTS = 20_000; // of all tags together
const JUMP = 3; // m between fixes, past which a trail starts afresh

const state = {
  site: { anchors: [], walls: [] }, picture: null, bounds: [Infinity, Infinity, -Infinity, -Infinity],
  anchors: new Map(), health: new Map(), tags: new Map(), links: new Map(), chosen: "",
};
export const map = new SiteMap(element("map"), state);
let socket, colours = 0, counted, frameAt = 0;

function include(x, y) {
  const [left, bottom, right, top] = state.bounds;
  state.bounds = [Math.min(left, x), Math.min(bottom, y), Math.max(right, x), Math.max(top, y)];
}

function resetBounds() {
  const { anchors, walls, floor_plan } = state.site;
  state.bounds = [Infinity, Infinity, -Infinity, -Infinity];
  for (const { x, y } of anchors) include(x, y);
  for (const [x1, y1, x2, y2] of floor_plan ? [...walls, floor_plan] : walls) {
    include(x1, y1);
    include(x2, y2);
  }
}

function takeSite(site) {
  state.site = site;
  state.anchors = new Map(site.anchors.map((anchor) => [anchor.anchor, anchor]));
  state.picture = site.floor_plan && Object.assign(new Image(), { src: "floor-plan", onload: () => map.redraw() });
  element("simulated").hidden = !site.simulated;
  resetBounds();
}

function takeFixes(fixes, now) {
  const longest = Math.max(TRAIL_POINTS / fixes.length, 2);
  state.tags = new Map(fixes.map((fix) => {
    const tag = state.tags.get(fix.tag) ?? { trail: [], colour: COLOURS[colours++ % COLOURS.length] };
    if (fix.x !== null && fix.time !== tag.fix?.time) {
      const last = tag.trail.at(-1);
      if (last && Math.hypot(fix.x - last[0], fix.y - last[1]) > JUMP) tag.trail = [];
      tag.trail.push([fix.x, fix.y, now]);
      if (fix.status === "ok") include(fix.x, fix.y);
    }
    while (tag.trail.length > longest || tag.trail[0]?.[2] < now - TRAIL) tag.trail.shift();
    return [fix.tag, Object.assign(tag, { fix })];
  }));
}

function takeStatus(status) {
  state.health = new Map(status.anchors.map((anchor) => [anchor.anchor, anchor]));
  const seconds = status.uptime - counted?.uptime;
  showStatus(status, seconds > 0 ? Math.max(status.fixes - counted.fixes, 0) / seconds : 0);
  counted = status;
}

function choose(tag) {
  state.chosen = tag === state.chosen ? "" : tag;
  if (socket.readyState === WebSocket.OPEN) socket.send(state.chosen);
  showTags(state);
  map.redraw();
}

function connect() {
  socket = new WebSocket(new URL("map", location.href).href.replace(/^http/, "ws"));
  socket.onopen = () => socket.send(state.chosen);
  socket.onclose = () => setTimeout(connect, 1000);
  socket.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    frameAt = performance.now();
    if (frame.site) takeSite(frame.site);
    if (frame.status) takeStatus(frame.status);
    takeFixes(frame.tags, frameAt);
    state.links = new Map(frame.links);
    showConnection(true);
    showTags(state);
    map.redraw();
  };
}

// Without frames, what is shown grows old, and must not look live.
setInterval(() => {
  if (socket.readyState === WebSocket.OPEN && performance.now() - frameAt < 5000) return;
  for (const { fix } of state.tags.values()) fix.age += 1;
  showConnection(false);
  showTags(state);
  map.redraw();
}, 1000);

listen(element("map"), {
  pan: (...by) => map.pan(...by),
  zoom: (...by) => map.zoom(...by),
  tap: (...at) => choose(map.tagAt(...at)),
});
element("tags").tBodies[0].onclick = ({ target }) => choose(target.closest("tr")?.dataset.tag ?? "");
element("zoom-in").onclick = () => map.zoom(1.4);
element("zoom-out").onclick = () => map.zoom(1 / 1.4);
element("fit").onclick = () => {
  map.moved = false;
  resetBounds();
  map.redraw();
};
connect();
