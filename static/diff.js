// The side-by-side list. Only the lines in view exist as elements, so its length costs nothing.
import { MARKS, culpritPin, culpritRows, isPaired, isStructural, rowDetail, titlesOf } from "./detail.js";
import {
  chooser, clipped, counted, figure, fill, h, keyLegend, loading, problem, section, shortened, typeOf,
} from "./dom.js";
import { Listing, marksOf } from "./listing.js";
import { linkHere } from "./shell.js";

const FILTERS = ["name", "op_type", "min_error", "mark", "sort"];
const KEYS = { "j k": "row", "n p": "difference", c: "culprit", "/": "search", Esc: "close" };
const SPARE_LINES = 8;

/** Converters end names with words that many share, which would be all that is left when a name is cut.
 * @param {Side} side */
function ownName({ name, op_type: op }) {
  let own = name;
  for (const tail of ["_Output", `_${op}`, "_output_0"]) if (own.endsWith(tail)) own = own.slice(0, -tail.length);
  return clipped(name, own || name);
}

/** @param {Side | null} side @param {string} role @param {Side | null} [beside] */
function sideCell(side, role, beside) {
  if (!side) return h("span", `side ${role} absent`);
  const scopes = side.path ? side.path.split("/") : [];
  const operator = side.kind === "RESULT" || side.kind === "NODE";
  return h("span", `side ${role} ${side.kind.toLowerCase()}`,
    scopes.length > 0 && h("span",
      { class: "scope", title: side.path, style: { "--depth": Math.min(scopes.length, 6) } },
      scopes[scopes.length - 1]),
    h("b", operator ? "" : "muted", operator ? side.op_type : side.kind.toLowerCase().replace("sparse_", "")),
    beside ? shortened(side.name, beside.name) : ownName(side), h("span", "type", typeOf(side)));
}

/** @param {Row} row @param {boolean} paired @param {Culprit[]} culprits */
function rowCells(row, paired, culprits) {
  const { metrics, local_metrics: local, culprit } = row;
  return [
    h("span", "index", culprit != null && culpritPin(culprits[culprit], culprit), row.index),
    paired && [h("span", { class: "mark", title: MARKS[row.mark].word }, MARKS[row.mark].symbol),
      sideCell(row.baseline, "baseline")],
    sideCell(row.candidate, "candidate", paired ? row.baseline : null),
    paired ? [metrics, local].map((one) => h("span", "figure", one && (one.dnan ? "NaN" : figure(one.abs))))
      : h("span", "figure", row.candidate?.summary),
  ];
}

export class Diff {
  /** @param {Run} run @param {Source} source */
  constructor(run, source) {
    this.run = run;
    this.source = source;
    this.listing = new Listing(source, marksOf(run), () => this.paint());
    this.paired = isPaired(run) || /[=~-]/.test(this.listing.marks);
    /** The position of the highlighted line, and the index of the open row; -1 for none. */
    this.cursor = this.selected = -1;
    /** @type {Row | number | undefined} what the detail pane shows */
    this.detailed = -1;
    /** @type {Map<number, HTMLElement>} by position */
    this.drawn = new Map();

    this.sheet = h("div", "sheet");
    this.list = h("div", {
      class: "lines", tabindex: 0, role: "listbox", "aria-label": "Rows", scroll: () => this.paint(),
    }, this.sheet);
    this.status = h("div");
    this.detail = h("aside", { class: "card detail", "aria-label": "The open row", hidden: true });
    this.form = this.toolbar();
    const titles = titlesOf(run);
    const style = `card listing ${this.paired ? "paired" : "single"} ${isStructural(run) ? "structural" : ""}`;
    this.element = section([isStructural(run) ? "Nodes" : "Results",
      h("small", {}, counted(this.listing.marks.length, "row"))], this.form,
    h("div", "panes", h("div", style,
      h("div", { class: "line heading", "aria-hidden": "true" }, h("span", "index", "Row"),
        this.paired && [h("span"), h("span", "side baseline", titles[0])], h("span", "side candidate", titles[1]),
        (this.paired ? ["Error", "Local"] : ["Summary"]).map((title) => h("span", "figure", title))),
      this.status, this.list), this.detail),
    this.paired && keyLegend(KEYS));
    this.element.className = "diff";
    new ResizeObserver(() => this.paint()).observe(this.list);
  }

  toolbar() {
    let timer = 0;
    const apply = () => {
      this.selected = -1;
      this.arrange();
      this.remember();
    };
    /** @param {string} mark */
    const tally = (mark) => counted(this.listing.marks.split(mark).length - 1);
    const measured = this.paired && !isStructural(this.run);
    return h("form", {
      class: "toolbar", role: "search",
      submit: (/** @type {Event} */ event) => event.preventDefault(),
      input: () => {
        clearTimeout(timer);
        timer = setTimeout(apply, 150);
      },
    },
    h("input", { name: "name", type: "search", placeholder: "Search names", "aria-label": "Search names" }),
    h("input", { name: "op_type", placeholder: "Operator", "aria-label": "Operator", size: 12 }),
    measured && h("input", {
      name: "min_error", type: "number", min: 0, step: "any", placeholder: "Least error", "aria-label": "Least error",
    }),
    this.paired && chooser({ name: "mark", "aria-label": "Marks" }, {
      "": "All marks", "~-+": "All differences",
      ...Object.fromEntries(Object.entries(MARKS).map(([mark, { word }]) =>
        [mark, `${mark} ${word} (${tally(mark)})`])),
    }),
    measured && chooser({ name: "sort", "aria-label": "Order" },
      { "": "Graph order", error: "Largest error", local_error: "Largest local error" }),
    this.paired && [
      chooser({ name: "unfold", "aria-label": "Folding" }, { "": "Fold agreeing", all: "Unfold all" }),
      h("span", "actions", [-1, 1].map((step) => h("button", {
        type: "button", click: () => this.move(step, true),
        "aria-label": `${step < 0 ? "Previous" : "Next"} difference`,
      }, step < 0 ? "↑ Previous" : "↓ Next")))]);
  }

  settings() {
    return Object.fromEntries([...new FormData(this.form)].map(([name, value]) => [name, String(value)]));
  }

  remember() {
    history.replaceState(null, "",
      linkHere({ view: "rows", ...this.settings(), row: this.selected < 0 ? null : this.selected }));
  }

  /** @param {URLSearchParams} query */
  follow(query) {
    for (const control of this.form.querySelectorAll("input, select")) {
      const input = /** @type {HTMLInputElement} */ (control);
      input.value = query.get(input.name) ?? "";
    }
    const row = Number(query.get("row") || NaN);
    this.selected = this.listing.marks[row] ? row : -1;
    this.arrange();
    if ([...query.keys()].every((name) => name === "view")) return;
    this.element.scrollIntoView();
    this.list.focus({ preventScroll: true });
  }

  /** Makes the lines anew from the toolbar, with the open row in the middle, or else the first culprit. */
  arrange() {
    const { listing } = this, settings = this.settings();
    const filters = Object.entries(settings).filter(([name, value]) => value && FILTERS.includes(name));
    const pinned = new Set([this.selected, ...this.run.culprits.map(({ row }) => row ?? -1)]);
    listing.error = null;
    if (filters.length) listing.showMatching(Object.fromEntries(filters));
    else listing.showAll(settings.unfold ? null : pinned);
    this.cursor = listing.lines.indexOf(this.selected);
    this.redraw();
    const middle = this.selected < 0 ? listing.lines.indexOf(this.run.culprits[0]?.row ?? -1) : this.cursor;
    this.list.scrollTop = (middle + 0.5) * this.lineHeight() - this.list.clientHeight / 2;
    this.paint();
  }

  lineHeight() {
    return parseFloat(getComputedStyle(this.list).getPropertyValue("--line")) || 1;
  }

  redraw() {
    this.drawn.clear();
    fill(this.sheet);
    this.paint();
  }

  /** @param {number} position */
  drawLine(position) {
    const line = this.listing.lines[position];
    const row = typeof line === "number" ? this.listing.rows.get(line) : null;
    const style = row ? (this.paired ? MARKS[row.mark].style : "") : row === null ? "fold" : "waiting";
    return h("div", {
      class: `line ${style}`, role: "option", id: `line-${position}`, style: { "--at": position },
      "data-row": row?.index, "aria-posinset": position + 1, "aria-setsize": this.listing.lines.length,
      click: () => this.activate(position),
    }, row ? rowCells(row, this.paired, this.run.culprits)
      : typeof line === "number" ? h("span", "index", line) : `↕ ${counted(line.to - line.from, "agreeing row")}`);
  }

  paint() {
    const { listing, list, drawn } = this, { lines } = listing;
    const height = this.lineHeight();
    const first = Math.max(Math.floor(list.scrollTop / height) - SPARE_LINES, 0);
    const end = Math.min(Math.ceil((list.scrollTop + innerHeight) / height) + SPARE_LINES, lines.length);
    this.sheet.style.height = `${lines.length * height}px`;
    if (listing.search && this.cursor < 0) this.cursor = lines.indexOf(this.selected);
    this.paintDetail();
    for (const [position, element] of drawn) {
      const arrived = element.classList.contains("waiting") && listing.rows.has(Number(lines[position]));
      if (position >= first && position < end && !arrived) continue;
      element.remove();
      drawn.delete(position);
    }
    for (let position = first; position < end; position++) {
      const line = lines[position];
      if (typeof line === "number") listing.want(line);
      if (!drawn.has(position)) drawn.set(position, this.sheet.appendChild(this.drawLine(position)));
    }
    const marked = this.sheet.querySelector("[aria-selected]"), current = drawn.get(this.cursor);
    if (marked !== current) {
      marked?.removeAttribute("aria-selected");
      current?.setAttribute("aria-selected", "true");
    }
    list.setAttribute("aria-activedescendant", drawn.has(this.cursor) ? `line-${this.cursor}` : "");
    if (end === lines.length) listing.wantMore();
    this.paintStatus();
  }

  paintStatus() {
    const { listing } = this;
    const retry = () => {
      listing.error = null;
      this.paint();
    };
    if (listing.error) fill(this.status, problem(listing.error, retry));
    else if (listing.lines.length) fill(this.status);
    else fill(this.status, listing.search?.more ? loading() : h("p", "empty", "No row matches these filters."));
  }

  paintDetail() {
    const row = this.selected < 0 ? -1 : this.listing.rows.get(this.selected);
    if (!row) this.listing.want(this.selected);
    if (row === this.detailed) return;
    this.detailed = row;
    this.detail.hidden = row === -1;
    this.element.classList.toggle("open", row !== -1);
    fill(this.detail, typeof row === "object" ? rowDetail(row, this.run, this.source, [
      h("a", { href: linkHere({ view: "graph", row: row.index }) }, "Show in the graph"),
      h("button", { click: () => this.close(), "aria-label": "Close the row" }, "✕")]) : loading());
  }

  close() {
    this.selected = -1;
    this.remember();
    this.paint();
    this.list.focus({ preventScroll: true });
  }

  /** @param {number} position */
  activate(position) {
    if (typeof this.listing.lines[position] === "object") {
      this.listing.unfold(position);
      this.cursor = position;
      this.redraw();
    } else this.moveTo(position);
  }

  /** Highlights a line, and opens it if it is a row.
   * @param {number} position */
  moveTo(position) {
    const { list } = this, line = this.listing.lines[position], height = this.lineHeight();
    if (line == null) return;
    this.cursor = position;
    if (typeof line === "number") this.selected = line;
    const top = position * height;
    if (top < list.scrollTop || top + height > list.scrollTop + list.clientHeight)
      list.scrollTop = top - list.clientHeight / 2;
    this.remember();
    this.paint();
    list.focus({ preventScroll: true });
  }

  /** @param {number} step @param {boolean} [toDifference] */
  move(step, toDifference) {
    const { lines, marks } = this.listing;
    const top = Math.round(this.list.scrollTop / this.lineHeight());
    let position = this.cursor < 0 ? top : this.cursor + step;
    while (toDifference && position in lines && (marks[Number(lines[position])] ?? "=") === "=") position += step;
    this.element.scrollIntoView({ block: "nearest" });
    this.moveTo(position);
  }

  nextCulprit() {
    const rows = culpritRows(this.run);
    if (!rows.length) return;
    this.follow(new URLSearchParams({ row: String(rows[(rows.indexOf(this.selected) + 1) % rows.length]) }));
    this.remember();
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    /** @type {Record<string, () => void>} */
    const actions = {
      j: () => this.move(1), k: () => this.move(-1), n: () => this.move(1, true), p: () => this.move(-1, true),
      c: () => this.nextCulprit(), "/": () => this.form.querySelector("input")?.focus(),
      ...(this.selected >= 0 && { Escape: () => this.close() }),
      ...(event.target === this.list && {
        ArrowDown: () => this.move(1), ArrowUp: () => this.move(-1), Enter: () => this.activate(this.cursor),
        Home: () => this.moveTo(0), End: () => this.moveTo(this.listing.lines.length - 1),
      }),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }
}
