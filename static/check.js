// A check against reference tensors: where a fault lies, and which reference is which result.
import { stretchGraph } from "./culprits.js";
import { abridged, badge, clipped, counted, figure, h, section, table, typeOf } from "./dom.js";
import { linkHere } from "./shell.js";

/** @type {Record<string, [string, string]>} */
const STANDINGS = {
  agrees: ["agrees", "good"], differs: ["differs", "bad"], inherits: ["inherits an error", "warn"],
  unmatched: ["no match", ""],
};

/** @param {Placed} placed */
function resultLink({ row, run_name: name }) {
  return name != null && h("a", { href: linkHere({ row }) }, clipped(name));
}

/** @param {Bracket} bracket @param {number} n */
function bracketCard({ message, nodes, last_agreeing: last, first_disagreeing: first }, n) {
  /** @param {string} title @param {Placed | null} bound */
  const edge = (title, bound) => bound && [h("h4", {}, title), clipped(bound.ref_name), resultLink(bound)];
  return h("article", "card culprit",
    h("header", {}, h("span", "number bad", n + 1), h("div", {}, h("h3", {}, message))),
    h("div", "stretches",
      h("figure", "stack bounds", edge("Last to agree", last), edge("First to differ", first)),
      stretchGraph("between them", nodes)));
}

/** @param {Reference} reference */
function referenceCells(reference) {
  const { layout, metrics } = reference, [word, tone] = STANDINGS[reference.status] ?? [reference.status];
  return [clipped(reference.ref_name), badge(word, tone), resultLink(reference), reference.op_type,
    h("span", "mono unbroken", typeOf(reference), layout && layout !== "same" && `, ${layout}`),
    figure(metrics?.abs), figure(metrics?.l2)];
}

/** @param {Run} run */
export function checkSections({ brackets = [], references = [] }) {
  const headings = ["Reference", "Status", "Result", "Operator", "Type", "#Largest difference", "#Relative L2"];
  return [
    brackets.length > 0 && section(counted(brackets.length, "fault"),
      abridged(brackets, 3, (shown) => shown.map(bracketCard))),
    references.length > 0 && section(counted(references.length, "reference"),
      abridged(references, 25, (shown) => table(headings, shown.map(referenceCells)))),
  ];
}
