// A card for each culprit, with its two stretches drawn as small graphs.
import { abridged, action, badge, clipped, counted, figure, fill, h, section, svg } from "./dom.js";
import { linkHere } from "./shell.js";

/** A longer stretch is a list. */
const MOST_DRAWN_NODES = 10;

/** @param {GraphNode} node @param {GraphNode | undefined} other */
export function differingAttributes(node, other) {
  if (other?.op_type !== node.op_type) return [];
  const names = Object.keys({ ...node.attributes, ...other.attributes });
  return names.filter((name) => node.attributes[name] !== other.attributes[name]);
}

/** @param {GraphNode} node @param {string[]} marked these are listed even if the node leaves them out */
export function attributeList({ attributes }, marked) {
  const names = [...new Set([...Object.keys(attributes), ...marked])];
  return names.length > 0 && h("ul", "attributes", names.map((name) => {
    const text = `${name} = ${Object.hasOwn(attributes, name) ? attributes[name] : "(default)"}`;
    return h("li", {}, marked.includes(name) ? h("mark", {}, text) : text);
  }));
}

/** @param {GraphNode} node @param {number} i its place in the stretch @param {Blame} blame */
function nodeBox(node, i, { focus, attribute, operand, opset, twin }) {
  const blamed = i === focus, attributes = blamed && attribute ? [attribute] : differingAttributes(node, twin);
  return h("div", blamed ? "node marked" : "node", h("b", {}, node.op_type),
    opset && blamed && h("mark", {}, `opset ${node.opset}`),
    clipped([node.path, node.name].filter(Boolean).join("/")),
    attributeList(node, operand && node.outputs.includes(operand) ? Object.keys(node.attributes) : attributes));
}

/** Puts each node below its producers, and each outside value just above its first reader.
 * @param {GraphNode[]} nodes @param {Blame} blame */
function layOutStretch(nodes, blame) {
  /** @type {HTMLElement[][]} */
  const layers = [];
  /** @type {HTMLElement[][]} */
  const edges = [];
  /** @type {Map<string, {box: HTMLElement, depth: number}>} */
  const made = new Map();
  /** @param {HTMLElement} box @param {number} depth @param {boolean} [leftmost] */
  const place = (box, depth, leftmost) => {
    (layers[depth] ??= [])[leftmost ? "unshift" : "push"](box);
    return { box, depth };
  };
  /** @param {string} name @param {boolean} marked */
  const pill = (name, marked) => h("div", marked ? "value marked" : "value", clipped(name));

  nodes.forEach((node, i) => {
    const inputs = node.inputs.filter(Boolean), box = nodeBox(node, i, blame);
    const depth = 1 + Math.max(0, ...inputs.map((name) => made.get(name)?.depth ?? 0));
    for (const name of inputs) {
      let from = made.get(name) ?? place(pill(name, name === blame.operand), depth - 1);
      made.set(name, from);
      // An edge that skips layers gets a lane in each, so as not to pass behind a node.
      while (from.depth + 1 < depth) {
        const lane = place(h("div", "lane"), from.depth + 1, layers[from.depth][0] === from.box);
        edges.push([from.box, lane.box]);
        from = lane;
      }
      edges.push([from.box, box]);
    }
    const placed = place(box, depth);
    for (const name of node.outputs.filter(Boolean)) {
      made.set(name, placed);
      if (!nodes.some((other) => other.inputs.includes(name)))
        edges.push([box, place(pill(name, false), depth + 1).box]);
    }
  });
  return { layers, edges };
}

/** @param {string} title @param {GraphNode[]} nodes in graph order @param {Blame} [blame] */
export function stretchGraph(title, nodes, blame = {}) {
  const caption = h("figcaption", {}, title, nodes.length > 1 && ` · ${counted(nodes.length, "node")}`);
  if (!nodes.length) return h("figure", {}, caption, h("p", "empty", "No node"));
  if (nodes.length > MOST_DRAWN_NODES)
    return h("figure", {}, caption, h("div", "scrolls roll", nodes.map((node, i) => nodeBox(node, i, blame))));
  const { layers, edges } = layOutStretch(nodes, blame);
  const wires = svg("svg", { "aria-hidden": "true" });
  const graph = h("div", "graph", wires, layers.map((boxes) => h("div", "layer", boxes)));
  new ResizeObserver(() => fill(wires, edges.map(([from, to]) => {
    const x = from.offsetLeft + from.offsetWidth / 2, y = from.offsetTop + from.offsetHeight, end = to.offsetTop;
    const middle = to.offsetLeft + to.offsetWidth / 2, reach = Math.max(to.offsetWidth / 2 - 12, 0);
    const endX = middle + Math.max(-reach, Math.min(reach, (x - middle) / 3));
    const tip = to.offsetWidth ? "m-3 -5l3 5l3 -5" : `v${to.offsetHeight}`;
    return svg("path", { d: `M${x} ${y}C${x} ${y + 12} ${endX} ${end - 14} ${endX} ${end}${tip}` });
  }))).observe(graph);
  return h("figure", {}, caption, h("div", "scrolls", graph));
}

/** @param {Culprit} culprit @param {Role} role @param {Role} other */
function culpritStretch(culprit, role, other) {
  const { difference } = culprit;
  return stretchGraph(role, culprit[role].nodes, difference ? {
    focus: difference[`${role}_node`], attribute: difference.attribute, operand: difference[`${role}_input`],
    opset: culprit.cause === "opset",
  } : { twin: culprit[other].nodes[0] });
}

/** @param {Culprit | undefined} culprit */
export const culpritTone = (culprit) => (culprit?.nature === "precision" ? "warn" : "bad");

/** @param {Culprit} culprit @param {number} n @param {Source["server"]} server */
function culpritCard(culprit, n, server) {
  const { channel, reaches_output: reaches } = culprit;
  const facts = [
    reaches != null && (reaches ? "reaches an output" : "reaches no output"),
    culprit.local_error != null && `local error ${figure(culprit.local_error)}`,
    culprit.harm != null && `harm ${figure(culprit.harm)}`,
    channel && `worst in channel ${channel.index} of axis ${channel.axis} (${figure(channel.error)})`,
    culprit.sample_label && `sample: ${culprit.sample_label}`,
  ];
  return h("article", "card culprit",
    h("header", {}, h("span", `number ${culpritTone(culprit)}`, n + 1),
      h("div", {}, h("h3", {}, culprit.message),
        h("p", "muted", badge(`${culprit.nature} · ${culprit.cause}`, culpritTone(culprit)), " ",
          facts.filter(Boolean).join(" · "))),
      h("div", "actions",
        culprit.row != null && h("a", { class: "button", href: linkHere({ row: culprit.row }) }, "Go to row"),
        server && action("Reproducer", () => server.download(`culprits/${n}/reproducer`, `reproducer-${n}.zip`)))),
    h("div", "stretches",
      culpritStretch(culprit, "baseline", "candidate"), culpritStretch(culprit, "candidate", "baseline")));
}

/** @param {Run} run @param {Source} source */
export function culpritsSection({ culprits, kind, mode }, source) {
  const server = kind === "compare" && mode !== "nodes" ? source.server : undefined; // a reproducer needs values
  const logic = culprits.filter((culprit) => culprit.nature === "logic").length;
  const tally = [logic && `${logic} of logic`, culprits.length > logic && `${culprits.length - logic} of precision`];
  return culprits.length > 0 && section(["Culprits", h("small", {}, tally.filter(Boolean).join(" · "))],
    abridged(culprits, Math.min(logic || 2, 5), (shown) => shown.map((one, n) => culpritCard(one, n, server))));
}
