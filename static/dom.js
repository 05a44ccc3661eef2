// Building elements. Strings only ever become text nodes, so a model's names cannot become markup.

/** @param {Child[]} children @returns {(Node | string)[]} */
function nodesOf(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodesOf(child);
    if (child == null || child === false) return [];
    return [child instanceof Node ? child : String(child)];
  });
}

/** Replaces an element's content.
 * @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...nodesOf(children));
}

/**
 * A function among the attributes is a listener, `style` is an object, and null or false is left out.
 * @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Record<string, any>} attributes @param {Child[]} children
 */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {string | Record<string, any>} [attributes] a string is the class
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  return dress(document.createElement(tag), all, children);
}

/** @param {string} tag @param {Record<string, any>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Three significant digits.
 * @param {Figure | null | undefined} value */
export function figure(value) {
  if (value == null) return "–";
  const x = Number(value), size = Math.abs(x);
  if (!Number.isFinite(x)) return String(x).replace("Infinity", "∞");
  if (x && (size < 1e-3 || size >= 1e5)) return x.toExponential(2).replace(/\.?0*e\+?/, "e");
  return String(Number(x.toPrecision(3)));
}

/** @param {number} count @param {string} [noun] */
export function counted(count, noun) {
  return count.toLocaleString("en") + (noun ? ` ${noun}${count === 1 ? "" : "s"}` : "");
}

/** @param {Figure} share */
export const percent = (share) => `${figure(Number(share) * 100)}%`;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds >= 1) return `${figure(seconds)} s`;
  return seconds >= 1e-3 ? `${figure(seconds * 1e3)} ms` : `${figure(seconds * 1e6)} µs`;
}

/** @param {string} time */
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {Pick<Side, "dtype" | "shape" | "container">} side */
export function typeOf({ dtype, shape, container }) {
  const dims = shape ? `[${shape.map((dim) => dim ?? "?").join(",")}]` : "";
  return container ? `${container} ${dtype ?? ""}` : (dtype ?? "") + dims;
}

/** A name that loses its start when cut, since exporters put what tells names apart last.
 * @param {string} name @param {string} [shown] */
export const clipped = (name, shown = name) => h("span", { class: "name", title: name }, h("bdi", {}, shown));

/** A name without the words that it starts with in common with another, which stands beside it.
 * @param {string} name @param {string} other */
export function shortened(name, other) {
  if (name === other) return clipped(name, "same name");
  let same = 0;
  while (name[same] === other[same]) same++;
  const words = same === other.length ? same : Math.max(...[..."/._:"].map((gap) => name.lastIndexOf(gap, same)));
  return clipped(name, words > 8 ? `…${name.slice(words)}` : name);
}

/** @param {number} bytes */
export const byteSize = (bytes) => (bytes < 1e6 ? `${figure(bytes / 1e3)} kB` : `${figure(bytes / 1e6)} MB`);

/** @param {Run} run */
export const labelsOf = ({ labels = {} }) => Object.entries(labels).map((pair) => pair.filter(Boolean).join("="));

/** Names as a list to paste into Python.
 * @param {string[]} names */
export const wordList = (names) => h("pre", { class: "card scrolls whole", tabindex: 0 },
  `[${names.map((name) => JSON.stringify(name)).join(", ")}]`);

/** @param {Record<string, string>} meanings by keys, with spaces between them */
export const keyLegend = (meanings) => h("p", "muted keys", Object.entries(meanings)
  .map(([keys, meaning]) => h("span", {}, keys.split(" ").map((key) => h("kbd", {}, key)), meaning)));

/** @param {string} text @param {string} [tone] good, bad or warn */
export const badge = (text, tone = "") => h("span", `badge ${tone}`, text);

/** @param {Run} run */
export function outcomeOf({ state, passed }) {
  if (state === "done") return passed ? { word: "Passed", tone: "good" } : { word: "Failed", tone: "bad" };
  if (state === "failed") return { word: "Could not run", tone: "warn" };
  return { word: state[0].toUpperCase() + state.slice(1), tone: "" };
}

/** @param {Child} title @param {Child[]} content */
export const section = (title, ...content) => h("section", {}, h("h2", {}, title), content);

/** @param {string[]} headings a leading # marks a column of figures @param {Child[][]} rows */
export function table(headings, rows) {
  const style = headings.map((heading) => (heading[0] === "#" ? "figure" : ""));
  return h("div", "card scrolls", h("table", {},
    h("thead", {}, h("tr", {}, headings.map((heading, i) => h("th", style[i], heading.replace("#", ""))))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell, i) => h("td", style[i], cell)))))));
}

/**
 * Shows the first items, and a button for more.
 * @template T @param {T[]} items @param {number} first @param {(shown: T[]) => Child} draw
 */
export function abridged(items, first, draw) {
  const box = h("div", "stack");
  /** @param {number} count */
  const show = (count) => fill(box, draw(items.slice(0, count)), count < items.length &&
    h("button", { click: () => show(count * 10) }, `Show more (${counted(items.length - count)} left)`));
  show(first);
  return box;
}

/** @param {unknown} error @param {() => void} [retry] */
export function problem(error, retry) {
  return h("p", { class: "notice bad", role: "alert" }, error instanceof Error ? error.message : String(error), " ",
    retry && h("button", { click: retry }, "Try again"));
}

/** @param {string} [text] */
export const loading = (text = "Loading…") => h("p", { class: "empty loading", role: "status" }, text);

/** Holds the place of content that must be fetched first, and offers to try again if that fails.
 * @param {() => Promise<Child>} make */
export function awaited(make) {
  const box = h("div", "awaited");
  const load = () => {
    fill(box, loading());
    make().then((content) => fill(box, content), (error) => fill(box, problem(error, load)));
  };
  load();
  return box;
}

/** A button that is busy while its work lasts, and says if that fails.
 * @param {string} label
 * @param {() => Promise<unknown>} work @param {string} [style] */
export function action(label, work, style) {
  const failure = h("span", { class: "failure", role: "alert" });
  const button = h("button", {
    class: style,
    async click() {
      if (button.classList.contains("loading")) return;
      button.classList.add("loading");
      fill(failure);
      await work().catch((error) => fill(failure, error.message));
      button.classList.remove("loading");
    },
  }, label);
  return [button, failure];
}

/** @param {string} label @param {HTMLElement} control */
export const labelled = (label, control) => h("label", "field", h("span", {}, label), control);

/** @param {Record<string, any>} attributes @param {Record<string, string>} labels by value */
export function chooser(attributes, labels) {
  return h("select", attributes, Object.entries(labels).map(([value, label]) => h("option", { value }, label)));
}
