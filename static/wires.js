// Lines between boxes that lie in layers. The browser places the boxes, and the lines follow.
import { fill, h, svg } from "./dom.js";

export class Layers {
  constructor() {
    /** @type {HTMLElement[][]} */
    this.boxes = [];
    /** @type {HTMLElement[][]} */
    this.edges = [];
  }

  /** @param {HTMLElement} box @param {number} depth @param {boolean} [leftmost] @returns {Seat} */
  place(box, depth, leftmost) {
    (this.boxes[depth] ??= [])[leftmost ? "unshift" : "push"](box);
    return { box, depth };
  }

  /** An edge that skips layers gets a lane in each, so as not to pass behind a box.
   * @param {Seat} start @param {Seat} to */
  join(start, to) {
    let from = start;
    while (from.depth + 1 < to.depth) {
      const lane = this.place(h("div", "lane"), from.depth + 1, this.boxes[from.depth][0] === from.box);
      this.edges.push([from.box, lane.box]);
      from = lane;
    }
    this.edges.push([from.box, to.box]);
  }
}

/** @param {HTMLElement} from @param {HTMLElement} to */
function wire(from, to) {
  const x = from.offsetLeft + from.offsetWidth / 2, y = from.offsetTop + from.offsetHeight, end = to.offsetTop;
  const middle = to.offsetLeft + to.offsetWidth / 2, reach = Math.max(to.offsetWidth / 2 - 12, 0);
  const endX = middle + Math.max(-reach, Math.min(reach, (x - middle) / 3));
  const tip = to.offsetWidth ? "m-3 -5l3 5l3 -5" : `v${to.offsetHeight}`;
  return svg("path", { d: `M${x} ${y}C${x} ${y + 12} ${endX} ${end - 14} ${endX} ${end}${tip}` });
}

/** Draws graphs in columns, with their layers level.
 * @param {Layers[]} columns */
export function wired(...columns) {
  const wires = svg("svg", { "aria-hidden": "true" }), depth = Math.max(...columns.map(({ boxes }) => boxes.length));
  const graph = h("div", { class: "graph", style: { "--columns": columns.length } }, wires,
    Array.from({ length: depth }, (_, i) => columns.map(({ boxes }) => h("div", "layer", boxes[i]))));
  new ResizeObserver(() => fill(wires, columns.map(({ edges }) => edges.map(([from, to]) => wire(from, to)))))
    .observe(graph);
  return graph;
}
