// The time slider and the heat map, over the service's history.

import { element, timeOfDay, write } from "./panel.js";

const TRAIL = 60; // s of the chosen tag's track
const HEAT_EVERY = 10_000; // ms
const HEAT_SQUARES = 80; // along the site, at most

async function get(path, query = {}) {
  const answer = await fetch(`api/history${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);
  if (!answer.ok) throw new Error((await answer.json()).error);
  return answer.json();
}

// Runs one at a time, and once more if it was asked for meanwhile: dragging the slider builds no queue.
function latestOnly(job) {
  let running = false, wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    for (running = true; wanted; ) {
      wanted = false;
      await job().catch(() => write(element("moment"), "no answer"));
    }
    running = false;
  };
}

function duration(seconds) {
  return seconds < 120 ? `${Math.round(seconds)} s` : seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export function browse(state, { showFixes, redraw }) {
  const slider = element("slider"), span = () => Number(element("span").value);
  let end = null; // the time at the slider's right end, held while it is in the past

  const showMoment = latestOnly(async () => {
    const { past: at, chosen } = state;
    if (!at) return;
    const [fixes, trail] = await Promise.all([get("", { at }), chosen ? get("", { tag: chosen, from: at - TRAIL, to: at }) : []]);
    if (!state.past) return;
    showFixes(fixes.map(({ sd, ...fix }) => ({ ...fix, cov_xx: sd ** 2 / 2, cov_xy: 0, cov_yy: sd ** 2 / 2, age: at - fix.time })));
    const tag = state.tags.get(chosen);
    if (tag) tag.trail = trail.filter(({ floor }) => floor === tag.fix.floor).map(({ x, y }) => [x, y]);
  });

  const showHeat = latestOnly(async () => {
    const [left, bottom, right, top] = state.bounds, to = end ?? state.now;
    const cell = Math.max(Math.ceil((4 * Math.max(right - left, top - bottom)) / HEAT_SQUARES) / 4, 0.25);
    const heat = element("heat").checked && await get("/heat", { from: to - span(), to, floor: state.floor, tag: state.chosen, cell });
    state.heat = heat && { ...heat, most: heat.squares.reduce((most, [, , seconds]) => Math.max(most, seconds), 0) };
    element("heat-scale").hidden = !heat;
    if (heat) write(element("heat-scale"), `up to ${duration(state.heat.most)} a square${state.chosen ? ", of the chosen tag" : ""}`);
    redraw();
  });

  function move() {
    const back = Number(slider.value);
    end = back ? end ?? Math.floor(state.now) : null;
    const crossed = Boolean(back) !== Boolean(state.past);
    state.past = back ? end + back : null;
    if (crossed) showFixes([]);
    const text = back ? timeOfDay(state.past) : "now";
    write(element("moment"), text);
    slider.setAttribute("aria-valuetext", text);
    showMoment();
  }

  slider.oninput = move;
  element("to-live").onclick = () => {
    slider.value = 0;
    move();
  };
  element("span").onchange = () => {
    Object.assign(slider, { min: -span(), step: Math.ceil(span() / 3600) });
    move();
    showHeat();
  };
  element("heat").onchange = showHeat;
  setInterval(() => element("heat").checked && !document.hidden && showHeat(), HEAT_EVERY);

  return {
    async offer() {
      element("timeline").hidden = !await get("/span").catch(() => null);
    },
    // After the floor or the chosen tag has changed.
    refresh() {
      showMoment();
      if (element("heat").checked) showHeat();
    },
  };
}
