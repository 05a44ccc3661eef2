// The models by module, as a tree that folds. A part's lines are made when it is first opened.
import { MARKS, culpritPin, isPaired, isStructural } from "./detail.js";
import { awaited, clipped, counted, figure, h, section, shortened } from "./dom.js";
import { moduleTree } from "./modules.js";
import { graphRoles, networkOf } from "./network.js";
import { linkHere } from "./shell.js";

const MOST_PINS = 3;

/** @param {Run} run @returns {["local" | "harm" | "error", string, string][]} keys, titles and meanings */
function columnsOf(run) {
  if (run.kind === "trace" || isStructural(run)) return [];
  /** @type {ReturnType<typeof columnsOf>} */
  const columns = [["local", "Local", "The error that arises in a stretch itself"],
    ["harm", "Harm", "What the worst listed rounding site does to the outputs, measured or estimated"],
    ["error", "Error", "How far apart the two models have come"]];
  return columns.filter(([key]) => key !== "harm" || run.sites?.length);
}

/** The bar spans 1e-6 to 1 on a log scale.
 * @param {number} error */
function errorCell(error) {
  const share = error > 0 ? Math.min(Math.max(Math.log10(error) / 6 + 1, 0.02), 1) : 0;
  return h("span", { class: "figure gauge", style: { "--share": share } }, error >= 0 && figure(error));
}

/** Above it stands the module, so a node needs only the end of its name.
 * @param {Vertex} vertex @param {boolean} paired */
function vertexLabel({ index, mark, ends: [first, second] }, paired) {
  const name = first.node || first.name, other = second && (second.node || second.name);
  const last = name.slice(name.lastIndexOf("/") + 1);
  return [
    paired && h("span", { class: `mark ${MARKS[mark].style}`, title: MARKS[mark].word }, MARKS[mark].symbol),
    h("a", { href: linkHere({ view: "graph", row: index }) }, first.op,
      second && second.op !== first.op && ` → ${second.op}`),
    last !== first.op && clipped(name, last),
    other && other !== name && h("span", "other", shortened(other, name)),
  ];
}

/** @param {Part} part @param {Run} run @param {number} depth @returns {HTMLElement} */
function partElement(part, run, depth) {
  const { vertex, children } = part, culprits = [...part.culprits].sort((a, b) => a - b);
  const cells = [
    h("span", { class: "label", style: { "--depth": depth } },
      vertex ? vertexLabel(vertex, isPaired(run)) : h("b", {}, clipped(part.name)),
      children.length > 0 && h("small", {}, vertex ? counted(part.rows - 1, "parameter") : counted(part.rows, "row")),
      culprits.slice(0, MOST_PINS).map((n) => culpritPin(run.culprits[n], n)),
      culprits.length > MOST_PINS && h("small", {}, `+${culprits.length - MOST_PINS}`)),
    columnsOf(run).map(([key]) => errorCell(part[key])),
  ];
  if (!children.length) return h("div", "part", cells);
  const details = h("details", {}, h("summary", "part", cells));
  const unfold = () => details.childElementCount > 1 ||
    details.append(...children.map((child) => partElement(child, run, depth + 1)));
  details.addEventListener("toggle", unfold);
  if (!vertex && part.culprits.has(0)) {
    unfold();
    details.open = true;
  }
  return details;
}

/** @param {Run} run @param {Source} source @returns {View} */
export function outlineView(run, source) {
  const columns = columnsOf(run);
  const element = awaited(async () => {
    const { root, named } = moduleTree((await networkOf(run, source)).vertices, graphRoles(run));
    return section(["Outline", h("small", {}, named ? "by the nodes' names" : "by repeated operators",
      columns.length > 0 && " · the worst relative L2 error of each part")],
    h("div", "card outline",
      h("div", "part heading", h("span", "label", "Module"),
        columns.map(([, text, title]) => h("span", { class: "figure", title }, text))),
      root.children.map((part) => partElement(part, run, 0))));
  });
  return { element };
}
