// Drawing the map. Points go to pixels here, in doubles, since a canvas transform loses UTM-sized coordinates.

export const STALE = 3; // s without a fix, after which a tag is dimmed
export const HEALTH = { ok: "good", silent: "quiet", unheard: "quiet", noisy: "fair" }; // any other is bad
const CHI_95 = Math.sqrt(5.991); // deviations to the 95% ellipse
const MOST_LABELS = 60;
const LONGEST_LABEL = 24; // characters
const DARK = matchMedia("(prefers-color-scheme: dark)");

// Names that share a beginning mostly differ at their ends, so it is the middle that goes.
export function shorten(text) {
  const letters = [...text];
  return letters.length > LONGEST_LABEL ? [...letters.slice(0, 9), "…", ...letters.slice(10 - LONGEST_LABEL)].join("") : text;
}

export const linkGrade = ({ misfit }) =>
  misfit === null ? "quiet" : Math.abs(misfit) > 0.75 ? "bad" : Math.abs(misfit) > 0.25 ? "fair" : "good";

export function ellipse({ cov_xx: xx, cov_xy: xy, cov_yy: yy }) {
  const middle = (xx + yy) / 2, gap = Math.hypot((xx - yy) / 2, xy);
  const [major, minor] = [middle + gap, middle - gap].map((variance) => CHI_95 * Math.sqrt(Math.max(variance, 0)));
  return { major, minor, angle: Math.atan2(2 * xy, xx - yy) / 2 };
}

export class SiteMap {
  constructor(canvas, state) {
    Object.assign(this, { canvas, state, pen: canvas.getContext("2d"), x: 0, y: 0, scale: 40, moved: false });
    DARK.addEventListener("change", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(canvas);
  }

  pixel(x, y) {
    return [this.width / 2 + (x - this.x) * this.scale, this.height / 2 - (y - this.y) * this.scale];
  }

  point(left, top) {
    return [this.x + (left - this.width / 2) / this.scale, this.y - (top - this.height / 2) / this.scale];
  }

  pan(right, down) {
    this.x -= right / this.scale;
    this.y += down / this.scale;
    this.moved = true;
    this.redraw();
  }

  centre(x, y) {
    Object.assign(this, { x, y, moved: true });
  }

  zoom(factor, left = this.width / 2, top = this.height / 2) {
    const held = this.point(left, top);
    this.scale = Math.min(Math.max(this.scale * factor, 0.01), 5000);
    const [nowLeft, nowTop] = this.pixel(...held);
    this.pan(left - nowLeft, top - nowTop);
  }

  // Until the user moves it, the view holds the site and wherever tags have been.
  fit() {
    const [left, bottom, right, top] = this.state.bounds;
    if (left > right) return;
    const margin = Math.min(130, this.width / 5, this.height / 4);
    this.scale = Math.min((this.width - margin) / Math.max(right - left, 2), (this.height - margin) / Math.max(top - bottom, 2));
    [this.x, this.y] = [(left + right) / 2, (bottom + top) / 2];
  }

  tagAt(left, top) {
    let nearest = "", reach = 28;
    for (const { fix } of this.placedTags()) {
      const [x, y] = this.pixel(fix.x, fix.y), distance = Math.hypot(x - left, y - top);
      if (distance < reach) [nearest, reach] = [fix.tag, distance];
    }
    return nearest;
  }

  placedTags() {
    return [...this.state.tags.values()].filter(({ fix }) => fix.x !== null && this.isHere(fix));
  }

  isHere({ floor }) {
    return !floor || floor === this.state.floor;
  }

  redraw() {
    this.request ??= requestAnimationFrame(() => {
      this.request = null;
      this.draw();
    });
  }

  draw() {
    const { canvas, pen, state } = this, style = getComputedStyle(canvas);
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [this.width * devicePixelRatio, this.height * devicePixelRatio];
    if (!this.width || !this.height) return;
    if (!this.moved) this.fit();
    const names = ["floor", "grid", "wall", "zone", "text", "quiet", "good", "fair", "bad"];
    this.colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.lineCap = pen.lineJoin = "round";
    const ticks = this.drawGrid();
    const { walls = [], plan } = state.site.floors.find(({ floor }) => floor === state.floor) ?? {};
    const zones = state.site.zones.filter((zone) => this.isHere(zone));
    if (plan) this.drawPlan(plan);
    for (const zone of zones) this.drawZone(zone);
    if (state.heat) this.drawHeat(state.heat);
    this.stroke(walls.map(([x1, y1, x2, y2]) => [[x1, y1], [x2, y2]]), this.colours.wall, Math.min(Math.max(this.scale / 12, 1.5), 8));
    for (const zone of zones) this.nameZone(zone);
    this.drawLinks();
    const tags = this.placedTags(), visible = tags.filter(({ fix }) => this.shows(...this.pixel(fix.x, fix.y)));
    const crowded = visible.length > MOST_LABELS, plain = ({ fix }) => crowded && fix.tag !== state.chosen;
    for (const tag of tags) if (!plain(tag)) this.drawTrail(tag);
    for (const anchor of state.anchors.values()) if (this.isHere(anchor)) this.drawAnchor(anchor);
    this.drawDots(visible.filter(plain));
    for (const tag of tags) if (!plain(tag)) this.drawTag(tag);
    for (const tick of ticks) this.label(...tick, this.colours.quiet, "11px");
  }

  shows(left, top) {
    return left >= 0 && left <= this.width && top >= 0 && top <= this.height;
  }

  stroke(lines, colour, width, alpha = 1, dash = []) {
    const { pen } = this;
    pen.beginPath();
    for (const line of lines) line.forEach(([x, y], index) => pen[index ? "lineTo" : "moveTo"](...this.pixel(x, y)));
    Object.assign(pen, { strokeStyle: colour, lineWidth: width, globalAlpha: alpha });
    pen.setLineDash(dash);
    pen.stroke();
    pen.setLineDash([]);
    pen.globalAlpha = 1;
  }

  label(text, left, top, colour, font) {
    const { pen } = this, short = shorten(text);
    Object.assign(pen, { font: `${font} system-ui, sans-serif`, fillStyle: colour, strokeStyle: this.colours.floor, lineWidth: 3 });
    if (this.shows(left - 12, top)) left = Math.min(left, this.width - pen.measureText(short).width - 2);
    pen.strokeText(short, left, top);
    pen.fillText(short, left, top);
  }

  drawGrid() {
    const decade = 10 ** Math.floor(Math.log10(70 / this.scale));
    const step = decade * [1, 2, 5, 10].find((multiple) => decade * multiple * this.scale >= 69);
    const [left, top] = this.point(0, 0), [right, bottom] = this.point(this.width, this.height);
    const multiples = (low, high) =>
      Array.from({ length: Math.floor(high / step) - Math.ceil(low / step) + 1 }, (_, index) => (Math.ceil(low / step) + index) * step);
    const xs = multiples(left, right), ys = multiples(bottom, top), text = (value) => `${+value.toFixed(3)} m`;
    this.stroke([...xs.map((x) => [[x, bottom], [x, top]]), ...ys.map((y) => [[left, y], [right, y]])], this.colours.grid, 1);
    return [
      ...xs.map((x) => [text(x), this.pixel(x, 0)[0] + 3, 13]).filter(([, at]) => at > 30 && at < this.width - 40),
      ...ys.map((y) => [text(y), 4, this.pixel(0, y)[1] - 3]).filter(([, , at]) => at > 28),
    ];
  }

  // Plans are drawn for white paper. In the dark, light and dark are swapped, and the hues then put back.
  drawPlan({ url, extent: [left, bottom, right, top] }) {
    const { pen } = this, picture = this.state.pictures.get(url);
    if (!picture?.complete || !picture.naturalWidth) return;
    const box = [0, 0, Math.abs(right - left) * this.scale, Math.abs(top - bottom) * this.scale];
    pen.save();
    pen.translate(...this.pixel(left, top));
    pen.scale(Math.sign(right - left), Math.sign(top - bottom));
    pen.fillStyle = "#fff";
    pen.fillRect(...box);
    pen.drawImage(picture, ...box);
    if (DARK.matches) {
      pen.globalCompositeOperation = "difference";
      pen.fillRect(...box);
      pen.globalCompositeOperation = "hue";
      pen.drawImage(picture, ...box);
    }
    Object.assign(pen, { globalCompositeOperation: "source-over", globalAlpha: 0.25, fillStyle: this.colours.floor });
    pen.fillRect(...box);
    pen.restore();
  }

  drawZone({ points }) {
    const { pen } = this;
    this.stroke([[...points, points[0]]], this.colours.zone, 1.2, 0.8, [6, 4]);
    Object.assign(pen, { fillStyle: this.colours.zone, globalAlpha: 0.09 });
    pen.fill();
    pen.globalAlpha = 1;
  }

  nameZone({ zone, points }) {
    const xs = points.map(([x]) => x), ys = points.map(([, y]) => y), middle = (all) => (Math.min(...all) + Math.max(...all)) / 2;
    this.pen.font = "italic 13px system-ui, sans-serif";
    const [left, top] = this.pixel(middle(xs), middle(ys)), width = this.pen.measureText(shorten(zone)).width;
    if (width < 1.5 * this.scale * (Math.max(...xs) - Math.min(...xs))) this.label(zone, left - width / 2, top + 4, this.colours.zone, "italic 13px");
  }

  drawHeat({ cell, squares, most }) {
    const { pen } = this;
    for (const [x, y, seconds] of squares) {
      const share = Math.log1p(seconds) / Math.log1p(most); // or one parked tag would hide every route
      pen.fillStyle = `hsl(${55 * (1 - share)} 95% 50% / ${0.3 + 0.55 * share})`;
      pen.fillRect(...this.pixel(x - cell / 2, y + cell / 2), cell * this.scale, cell * this.scale);
    }
  }

  drawLinks() {
    const { details, tags, anchors, chosen } = this.state;
    for (const [id, { links }] of details) {
      const fix = tags.get(id)?.fix;
      if (!fix || fix.x === null || fix.age > STALE || !this.isHere(fix) || (tags.has(chosen) && id !== chosen)) continue;
      for (const link of links) {
        const anchor = anchors.get(link.anchor), grade = linkGrade(link);
        if (anchor) this.stroke([[[fix.x, fix.y], [anchor.x, anchor.y]]], this.colours[grade], 1.2, 0.55, grade === "good" ? [] : [5, 5]);
      }
    }
  }

  drawTrail({ trail, colour }) {
    const pieces = 8, length = Math.ceil(trail.length / pieces);
    this.pen.lineCap = "butt";
    for (let piece = 0; piece < pieces; piece++) {
      this.stroke([trail.slice(piece * length, (piece + 1) * length + 1)], colour, 2.5, 0.1 + 0.1 * piece);
    }
  }

  drawAnchor({ anchor, x, y }) {
    const { pen } = this, [left, top] = this.pixel(x, y);
    const grade = HEALTH[this.state.health.get(anchor)?.health ?? "unheard"] ?? "bad";
    pen.beginPath();
    for (const [dx, dy] of [[0, -9], [8.5, 6], [-8.5, 6]]) pen.lineTo(left + dx, top + dy);
    pen.closePath();
    Object.assign(pen, { fillStyle: this.colours[grade], strokeStyle: this.colours.floor, lineWidth: 4 });
    pen.stroke();
    pen.fill();
    if (this.state.anchors.size > MOST_LABELS && this.scale < 15) return;
    // Anchors mostly stand along the walls, where there is room on the outside.
    const [, bottom, , highest] = this.state.bounds;
    this.label(anchor, left - 8, top + (y < (bottom + highest) / 2 ? 23 : -14), this.colours.text, "12px");
  }

  // In a crowd, tags are only dots.
  drawDots(tags) {
    const { pen } = this;
    for (const { fix, colour } of tags) {
      const [left, top] = this.pixel(fix.x, fix.y);
      Object.assign(pen, { fillStyle: colour, globalAlpha: fix.age > STALE || fix.status !== "ok" ? 0.35 : 1 });
      pen.fillRect(left - 2.5, top - 2.5, 5, 5);
    }
    pen.globalAlpha = 1;
  }

  // An arrow, in a fan that holds the heading with 95% probability.
  drawHeading({ yaw, yaw_sd }, left, top) {
    const { pen } = this, doubt = Math.min(2 * (yaw_sd ?? 0), Math.PI);
    pen.save();
    pen.translate(left, top);
    pen.rotate(-yaw);
    pen.beginPath();
    for (const corner of [[0, -1.2], [15, -1.2], [15, -5], [25, 0], [15, 5], [15, 1.2], [0, 1.2]]) pen.lineTo(...corner);
    if (doubt < Math.PI / 2) pen.fill();
    pen.beginPath();
    pen.moveTo(0, 0);
    pen.arc(0, 0, 25, -doubt, doubt);
    pen.globalAlpha *= 0.2;
    pen.fill();
    pen.restore();
  }

  drawTag({ fix, colour, name }) {
    const { pen } = this, [left, top] = this.pixel(fix.x, fix.y), { major, minor, angle } = ellipse(fix);
    const chosen = fix.tag === this.state.chosen, alpha = fix.age > STALE ? 0.35 : 1;
    Object.assign(pen, { fillStyle: colour, strokeStyle: colour, lineWidth: 1.2, globalAlpha: 0.2 * alpha });
    pen.beginPath();
    pen.ellipse(left, top, major * this.scale, minor * this.scale, -angle, 0, 2 * Math.PI);
    pen.fill();
    pen.globalAlpha = alpha;
    pen.setLineDash(fix.status === "ok" ? [] : [3, 3]);
    pen.stroke();
    pen.setLineDash([]);
    pen.beginPath();
    pen.arc(left, top, chosen ? 4.5 : 3.5, 0, 2 * Math.PI);
    pen.fill();
    if (Number.isFinite(fix.yaw)) this.drawHeading(fix, left, top);
    if (chosen) {
      pen.beginPath();
      pen.arc(left, top, 11, 0, 2 * Math.PI);
      Object.assign(pen, { strokeStyle: this.colours.text, lineWidth: 2 });
      pen.stroke();
    }
    this.label(name, left + 13, top - 10, chosen ? this.colours.text : colour, "600 13px");
    pen.globalAlpha = 1;
  }
}
