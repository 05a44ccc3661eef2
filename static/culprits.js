// A card for each culprit, with its two stretches drawn as small graphs.
import {
  attributeList, convertsCodes, culpritPin, culpritTone, differingAttributes, isRepeatable, quantisationLine,
} from "./detail.js";
import { abridged, action, badge, clipped, counted, figure, h, section } from "./dom.js";
import { linkHere } from "./shell.js";
import { Layers, wired } from "./wires.js";

/** @type {Record<string, string>} */
const EVIDENCE = {
  repaired: "One edit makes the two agree here.",
  isolated: "The baseline's value in its place heals what follows.",
  suspected: "Only the graph's shape points here.",
};

/** A longer stretch is a list. */
const MOST_DRAWN_NODES = 10;

/** @param {GraphNode} node @param {number} i its place in the stretch @param {Blame} blame */
function nodeBox(node, i, { focus, attribute, operand, opset, twin }) {
  const blamed = i === focus, attributes = blamed && attribute ? [attribute] : differingAttributes(node, twin);
  const small = convertsCodes(node.op_type);
  return h("div", `node ${blamed ? "marked" : ""} ${small ? "small" : ""}`, h("b", { title: node.name }, node.op_type),
    opset && blamed && h("mark", {}, `opset ${node.opset}`),
    !small && clipped([node.path, node.name].filter(Boolean).join("/")),
    quantisationLine(node.quantisation),
    // Where an operand is to blame, attributes matter only in the node that makes it.
    operand && !attribute ? node.outputs.includes(operand) && attributeList(node, Object.keys(node.attributes))
      : attributeList(node, attributes));
}

/** Puts each node below its producers, and each outside value just above its first reader.
 * @param {GraphNode[]} nodes @param {Blame} blame */
function layOutStretch(nodes, blame) {
  const layers = new Layers();
  /** @type {Map<string, Seat>} */
  const made = new Map();
  /** @param {string} name @param {boolean} marked */
  const pill = (name, marked) => h("div", marked ? "value marked" : "value", clipped(name));

  nodes.forEach((node, i) => {
    const inputs = node.inputs.filter((name, place) => name &&
      (!place || !convertsCodes(node.op_type) || name === blame.operand || made.has(name)));
    const box = nodeBox(node, i, blame);
    const depth = 1 + Math.max(0, ...inputs.map((name) => made.get(name)?.depth ?? 0));
    const sources = inputs.map((name) => {
      const from = made.get(name) ?? layers.place(pill(name, name === blame.operand), depth - 1);
      made.set(name, from);
      return from;
    });
    const seat = layers.place(box, depth);
    for (const from of sources) layers.join(from, seat);
    for (const name of node.outputs.filter(Boolean)) {
      made.set(name, seat);
      if (!nodes.some((other) => other.inputs.includes(name)))
        layers.join(seat, layers.place(pill(name, false), depth + 1));
    }
  });
  return layers;
}

/** @param {string} title @param {GraphNode[]} nodes in graph order @param {Blame} [blame] */
export function stretchGraph(title, nodes, blame = {}) {
  const caption = h("figcaption", {}, title, nodes.length > 1 && ` · ${counted(nodes.length, "node")}`);
  if (!nodes.length) return h("figure", {}, caption, h("p", "empty", "Nothing here corresponds to the other's nodes."));
  if (nodes.length > MOST_DRAWN_NODES)
    return h("figure", {}, caption, h("div", "scrolls roll", nodes.map((node, i) => nodeBox(node, i, blame))));
  return h("figure", {}, caption, h("div", "scrolls", wired(layOutStretch(nodes, blame))));
}

/** @param {Culprit} culprit @param {Role} role @param {Role} other */
function culpritStretch(culprit, role, other) {
  const { difference } = culprit;
  return stretchGraph(role, culprit[role].nodes, difference ? {
    focus: difference[`${role}_node`], attribute: difference.attribute, operand: difference[`${role}_input`],
    opset: culprit.cause === "opset",
  } : { twin: culprit[other].nodes[0] });
}

/** @param {Culprit} culprit */
function culpritFacts(culprit) {
  const { channel, reaches_output: reaches, evidence, nature, accepted } = culprit;
  const facts = [
    reaches != null && (reaches ? "reaches an output" : "reaches no output"),
    culprit.local_error != null && `local error ${figure(culprit.local_error)}`,
    culprit.harm != null && `harm ${figure(culprit.harm)}`,
    channel && `worst in channel ${channel.index} of axis ${channel.axis} (${figure(channel.error)})`,
    culprit.sample_label && `sample: ${culprit.sample_label}`,
  ];
  return [
    h("p", "muted", badge(`${nature} · ${culprit.cause}`, culpritTone(culprit)), " ",
      accepted && [badge("accepted"), " "],
      evidence && nature === "logic" ? [badge(evidence), " ", EVIDENCE[evidence]] : facts.filter(Boolean).join(" · ")),
    evidence && nature === "logic" && h("p", "muted", facts.filter(Boolean).join(" · "),
      culprit.fingerprint && [" · fingerprint ", h("code", "command", culprit.fingerprint)]),
  ];
}

/** @param {Culprit} culprit @param {number} n @param {Source["server"]} server @param {boolean} open */
function culpritCard(culprit, n, server, open) {
  const { row } = culprit;
  return h("article", "card culprit",
    h("header", {}, culpritPin(culprit, n), h("div", {}, h("h3", {}, culprit.message), culpritFacts(culprit))),
    h("div", "tools",
      h("div", "actions",
        row != null && [h("a", { class: "button", href: linkHere({ view: "graph", row }) }, "Graph"),
          h("a", { class: "button", href: linkHere({ row }) }, "Go to row")],
        server && action("Reproducer", () => server.download(`culprits/${n}/reproducer`, `reproducer-${n}.zip`))),
      h("details", { open }, h("summary", {}, "Nodes"), h("div", "stretches",
        culpritStretch(culprit, "baseline", "candidate"), culpritStretch(culprit, "candidate", "baseline")))));
}

/** Culprits that are alike, as when every layer has the same fault, lie folded under the first of them.
 * @param {Run} run @param {Source} source */
export function culpritsSection(run, source) {
  const { culprits } = run, server = run.kind === "compare" && isRepeatable(run) ? source.server : undefined;
  /** @type {Map<number | string, number[]>} */
  const places = new Map();
  culprits.forEach(({ group }, n) => places.get(group ?? `${n}`)?.push(n) ?? places.set(group ?? `${n}`, [n]));
  const groups = [...places.values()], faults = groups.filter(([n]) => culprits[n].nature === "logic").length;
  const logic = culprits.filter((culprit) => culprit.nature === "logic").length;
  const tally = [logic && `${logic} of logic`, culprits.length > logic && `${culprits.length - logic} of precision`];
  /** @param {number} n */
  const card = (n) => culpritCard(culprits[n], n, server, n === 0 && faults === 1);
  /** @param {number[]} group */
  const cards = ([first, ...alike]) => [card(first), alike.length > 0 && h("details", "alike",
    h("summary", {}, `${counted(alike.length)} more like it`), abridged(alike, 5, (shown) => shown.map(card)))];
  return culprits.length > 0 && section(["Culprits", h("small", {}, tally.filter(Boolean).join(" · "))],
    abridged(groups, Math.min(faults || 3, 5), (shown) => shown.map(cards)));
}
