// The list of tags. It holds them all, but keeps up to date only the rows that are in view.

import { element, fixed, statusOf, write } from "./panel.js";

const order = new Intl.Collator(undefined, { numeric: true }).compare;

export class TagList {
  constructor(state, choose) {
    Object.assign(this, { state, box: element("tags"), rows: new Map(), listed: [], inView: new Set(), made: 0 });
    this.watcher = new IntersectionObserver((changes) => {
      for (const { target, isIntersecting } of changes) this.inView[isIntersecting ? "add" : "delete"](target);
      this.fill();
    }, { root: this.box, rootMargin: "100px" });
    this.box.onclick = ({ target }) => choose(target.closest("[role=option]")?.dataset.tag ?? state.chosen);
    const step = (event, by) => {
      if (!by || !this.listed.length) return;
      event.preventDefault();
      choose(this.listed[Math.min(Math.max(this.listed.indexOf(state.chosen) + by, 0), this.listed.length - 1)]);
    };
    this.box.onkeydown = (event) =>
      step(event, { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity }[event.key]);
    element("search").onkeydown = (event) => step(event, { Enter: -Infinity, ArrowDown: 1, ArrowUp: -1 }[event.key]);
    element("search").oninput = () => this.show(true);
  }

  // `changed` says that tags have come, gone or been renamed.
  show(changed) {
    if (changed) this.arrange();
    this.fill();
  }

  arrange() {
    const { tags } = this.state, wanted = element("search").value.trim().toLowerCase();
    for (const [id, row] of this.rows) {
      if (tags.has(id)) continue;
      this.watcher.unobserve(row);
      this.inView.delete(row);
      this.rows.delete(id);
    }
    const found = [...tags].filter(([id, { name }]) => `${name}\n${id}`.toLowerCase().includes(wanted));
    this.listed = found.sort(([, a], [, b]) => order(a.name, b.name)).map(([id]) => id);
    // Rows that stay are not moved, so that one under a finger is still there when the finger lifts.
    const rows = this.listed.map((id) => this.row(id)), kept = new Set(rows);
    for (const row of [...this.box.children]) if (!kept.has(row)) row.remove();
    let next = this.box.firstChild;
    for (const row of rows) row === next ? (next = next.nextSibling) : this.box.insertBefore(row, next);
    this.box.hidden = !rows.length;
    element("no-tags").hidden = rows.length > 0;
    write(element("no-tags"), tags.size ? "No tag has this name." : this.state.past ? "No tags at this time." : "Waiting for ranges.");
  }

  row(id) {
    const { name, colour } = this.state.tags.get(id);
    if (!this.rows.has(id)) {
      const row = Object.assign(document.createElement("div"), { id: `tag-${this.made++}` });
      row.setAttribute("role", "option");
      row.dataset.tag = id;
      row.style.setProperty("--colour", colour);
      row.append(...[0, 1, 2].map(() => document.createElement("span")));
      this.rows.set(id, row);
      this.watcher.observe(row);
    }
    write(this.rows.get(id).firstChild, name);
    return this.rows.get(id);
  }

  fill() {
    for (const row of this.inView) {
      const fix = this.state.tags.get(row.dataset.tag)?.fix;
      if (!fix) continue;
      write(row.children[1], fix.x === null ? "" : `${fixed(fix.x, 1)}, ${fixed(fix.y, 1)}`, "quiet");
      write(row.children[2], ...statusOf(fix));
    }
    const chosen = this.rows.get(this.state.chosen);
    if (chosen?.isConnected) this.box.setAttribute("aria-activedescendant", chosen.id);
    else this.box.removeAttribute("aria-activedescendant");
    if (chosen === this.marked) return;
    this.marked?.removeAttribute("aria-selected");
    chosen?.setAttribute("aria-selected", "true");
    chosen?.scrollIntoView({ block: "nearest" });
    this.marked = chosen;
  }
}
