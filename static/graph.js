// The graph around a row, both models side by side. What is paired lies level, and every box leads on.
import {
  MARKS, attributeList, convertsCodes, culpritPin, culpritRows, culpritTone, isPaired, quantisationLine, rowDetail,
  titlesOf,
} from "./detail.js";
import { abridged, awaited, clipped, counted, figure, fill, h, keyLegend } from "./dom.js";
import { graphRoles, isParameter, networkOf } from "./network.js";
import { go, linkHere } from "./shell.js";
import { Layers, wired } from "./wires.js";

const PAIRS_REACHED = 2, MOST_REACHED = 6, MOST_BLAMED = 12, MOST_CHIPS = 4;

/** @param {Vertex} vertex */
const linkToVertex = ({ index }) => linkHere({ view: "graph", row: index });

/** Parameters come last.
 * @param {Vertex} vertex @param {Way} way */
function neighboursOf(vertex, way) {
  const found = [...new Set(vertex.ends.flatMap((end) => end[way].map((other) => other.vertex)))];
  return found.sort((a, b) => Number(isParameter(a)) - Number(isParameter(b)));
}

/** The nearest vertices in one direction. Counting pairs makes both models show the same stretch.
 * @param {Vertex[]} seeds @param {Way} way */
function reach(seeds, way) {
  const pairs = new Map(seeds.map((seed) => [seed, 0]));
  for (const [vertex, passed] of pairs) {
    for (const next of passed < PAIRS_REACHED ? neighboursOf(vertex, way) : []) {
      if (pairs.size >= seeds.length + MOST_REACHED || (way === "inputs" && isParameter(next))) break;
      if (!pairs.has(next)) pairs.set(next, passed + Number(next.ends.length > 1));
    }
  }
  return [...pairs.keys()];
}

/** The ends of a culprit's two stretches, and what differs at each.
 * @param {Culprit | undefined} culprit @param {Network} network @param {Role[]} roles */
function blamedEnds(culprit, network, roles) {
  /** @type {Map<End, {node: GraphNode, attributes: string[], operand?: string | null, pointed: boolean}>} */
  const blamed = new Map();
  for (const role of roles) {
    culprit?.[role].nodes.forEach((node, i) => {
      const { difference } = culprit, pointed = i === (difference?.[`${role}_node`] ?? 0);
      const end = node.outputs.map((name) => network.maker(role, node.path, name)).find(Boolean);
      const attributes = pointed && difference?.attribute ? [difference.attribute] : [];
      if (end) blamed.set(end, { node, attributes, operand: difference?.[`${role}_input`], pointed });
    });
  }
  return blamed;
}

/** A parameter goes by the stored tensor that it starts from.
 * @param {End} input @param {string | null | undefined} operand */
function parameterChip(input, operand) {
  const chain = new Set([input]);
  for (const end of chain) if (end.inputs.length) chain.add(end.inputs[0]);
  const steps = [...chain], stored = steps[steps.length - 1];
  const marked = steps.some((end) => [end, ...end.inputs].some(({ name }) => name === operand));
  return h("a", { class: marked ? "value marked" : "value", href: linkToVertex(stored.vertex) },
    clipped(stored.name), quantisationLine(stored.quantisation));
}

class Scene {
  /** @param {Run} run @param {Network} network @param {Vertex} focus */
  constructor(run, network, focus) {
    this.run = run;
    this.focus = focus;
    this.culprit = run.culprits[focus.culprit ?? -1];
    this.blamed = blamedEnds(this.culprit, network, graphRoles(run));
    const stretch = [...this.blamed].filter(([end, { pointed }]) => pointed || !end.constant);
    const seeds = [...new Set([focus, ...stretch.slice(-MOST_BLAMED).map(([end]) => end.vertex)])];
    this.shown = new Set([...reach(seeds, "inputs"), ...reach(seeds, "readers")].sort((a, b) => a.index - b.index));
  }

  /** @param {End} end */
  box(end) {
    const { vertex } = end, blame = this.blamed.get(end), paired = isPaired(this.run);
    /** @param {Way} way */
    const unseen = (way) => end[way].filter((other) => !this.shown.has(other.vertex));
    const chips = unseen("inputs").filter((input) =>
      input.constant && (!convertsCodes(end.op) || input === end.inputs[0]));
    const above = unseen("inputs").filter((input) => !input.constant).length, below = unseen("readers").length;
    const misread = end.readers.some((reader) => this.blamed.get(reader)?.operand === end.name);
    const tone = blame ? `blamed ${culpritTone(this.culprit)}` : paired && vertex.ends.length < 2 ? "alone" : "";
    const style = `node ${tone} ${misread ? "misread" : ""}`;
    const facts = [vertex.error > 0 && end.role === "candidate" && `error ${figure(vertex.error)}`,
      above && `↑${above}`, below && `↓${below}`].filter(Boolean);
    return h("div", { class: style, "aria-current": vertex === this.focus && "true" },
      h("a", { class: "title", title: end.node || end.name, href: linkToVertex(vertex) },
        paired && h("span", { class: `mark ${MARKS[vertex.mark].style}`, title: MARKS[vertex.mark].word },
          MARKS[vertex.mark].symbol), h("b", {}, end.op),
        vertex.culprit != null && culpritPin(this.run.culprits[vertex.culprit], vertex.culprit)),
      (!convertsCodes(end.op) || !paired || blame || vertex === this.focus) && clipped(end.node || end.name),
      blame?.pointed && [this.culprit.cause === "opset" && h("mark", {}, `opset ${blame.node.opset}`),
        blame.attributes.length > 0 && attributeList(blame.node, blame.attributes),
        !!blame.operand && end.inputs.some((input) => !input.constant && input.name === blame.operand) &&
          h("mark", {}, clipped(blame.operand))],
      quantisationLine(end.quantisation),
      chips.slice(0, MOST_CHIPS).map((input) => parameterChip(input, blame?.operand)),
      facts.length > 0 && h("small", {}, facts.join(" ")));
  }

  draw() {
    /** @type {Map<Vertex, number>} */
    const depths = new Map();
    for (const vertex of this.shown)
      depths.set(vertex, Math.max(-1, ...neighboursOf(vertex, "inputs").map((input) => depths.get(input) ?? -1)) + 1);
    // Then each sinks to just above its first reader, which keeps the edges short.
    for (const vertex of [...this.shown].reverse()) {
      const lowest = neighboursOf(vertex, "readers").reduce((low, one) => Math.min(low, depths.get(one) ?? low), 1e9);
      if (lowest < 1e9) depths.set(vertex, Math.max(lowest - 1, depths.get(vertex) ?? 0));
    }
    return wired(...graphRoles(this.run).map((role) => {
      const layers = new Layers(), ends = [...this.shown].flatMap((one) => one.ends.filter((end) => end.role === role));
      const seats = new Map(ends.map((end) => [end, layers.place(this.box(end), depths.get(end.vertex) ?? 0)]));
      for (const [end, seat] of seats)
        for (const from of end.inputs.flatMap((input) => seats.get(input) ?? [])) layers.join(from, seat);
      return layers;
    }));
  }
}

/** @param {Vertex} focus @param {Way} way @param {string} noun */
function neighbourList(focus, way, noun) {
  const found = neighboursOf(focus, way);
  return found.length > 0 && [h("h4", {}, counted(found.length, noun)), abridged(found, 8, (shown) =>
    shown.map((vertex) => h("a", { class: "neighbour", href: linkToVertex(vertex) },
      h("b", {}, vertex.ends[0].op), clipped(vertex.ends[0].name))))];
}

/** @param {Run} run @param {Source} source @param {Network} network @param {Vertex} focus */
function scenePanes(run, source, network, focus) {
  const scene = new Scene(run, network, focus);
  const titles = titlesOf(run).slice(-graphRoles(run).length);
  return [
    run.culprits.map((culprit, n) => (n === focus.culprit || culprit.row === focus.index) &&
      h("p", `notice ${culpritTone(culprit)}`, h("b", {}, `Culprit ${n + 1}. `), culprit.message)),
    h("div", "panes",
      h("div", "card scene", h("div", "columns", titles.map((title) => h("h4", {}, title))),
        h("div", "scrolls", scene.draw())),
      h("aside", { class: "card detail", "aria-label": "The open row" }, awaited(async () => {
        const [row] = (await source.rows({ from: String(focus.index), limit: "1" })).rows;
        const [header, ...rest] = rowDetail({ ...row, culprit: null }, run, source, // the culprit is told of above
          h("a", { href: linkHere({ row: focus.index }) }, "Show among the rows"));
        return [header, neighbourList(focus, "inputs", "producer"), neighbourList(focus, "readers", "consumer"), rest];
      }))),
  ];
}

/** @param {Run} run @param {Source} source @returns {View} */
export function graphView(run, source) {
  const stage = h("div", { class: "stack", tabindex: -1 }), rows = culpritRows(run);
  const keys = { "↑ ↓": "to a producer or consumer; in a box, how many are not drawn",
    ...(rows.length > 0 && { c: "next culprit" }) };
  /** @type {Vertex | undefined} */
  let focus;

  /** @param {Network} network @param {number} row */
  function show(network, row) {
    const drawable = network.vertices.filter((vertex) => vertex.ends.length);
    focus = drawable.find(({ index }) => index >= row) ?? drawable.find((one) => !isParameter(one)) ?? drawable[0];
    fill(stage, focus && scenePanes(run, source, network, focus));
    const box = stage.querySelector(".scene .scrolls"), current = stage.querySelector("[aria-current]");
    const first = stage.querySelector(".blamed") ?? current;
    if (box && current instanceof HTMLElement && first instanceof HTMLElement) {
      // The middle of the culprit's stretch, as far as that leaves the current node in sight.
      const bottom = current.offsetTop + current.offsetHeight;
      const middle = (Math.min(first.offsetTop, current.offsetTop) + bottom) / 2;
      box.scrollTop = Math.max(middle - box.clientHeight / 2, bottom + 8 - box.clientHeight);
    }
    current?.querySelector("a")?.focus({ preventScroll: true });
  }

  return {
    element: h("div", "stack walk", stage, keyLegend(keys)),
    follow(query) {
      fill(stage, awaited(() => networkOf(run, source).then((network) =>
        void show(network, Number(query.get("row") ?? rows[0] ?? NaN)))));
    },
    key(event) {
      /** @type {Way | undefined} */
      const way = event.key === "ArrowUp" ? "inputs" : event.key === "ArrowDown" ? "readers" : undefined;
      const row = focus && (way ? neighboursOf(focus, way)[0]?.index
        : event.key === "c" ? rows[(rows.indexOf(focus.index) + 1) % rows.length] : undefined);
      if (row == null) return;
      event.preventDefault();
      go(linkHere({ view: "graph", row }));
    },
  };
}
