// A card for each culprit, with its two stretches drawn as small graphs.
import { abridged, action, badge, clipped, counted, figure, fill, h, section, svg } from "./dom.js";
import { linkHere } from "./shell.js";

/** @param {GraphNode} node @param {(name: string) => boolean} marked @param {string[]} [absent] */
export function attributeList(node, marked, absent = []) {
  const names = [...new Set([...Object.keys(node.attributes ?? {}), ...absent])];
  return names.length > 0 && h("ul", "attributes", names.map((name) => {
    const text = `${name} = ${Object.hasOwn(node.attributes ?? {}, name) ? node.attributes[name] : "(default)"}`;
    return h("li", {}, marked(name) ? h("mark", {}, text) : text);
  }));
}

/** Puts each node below its producers, and each outside value just above its first reader.
 * @param {Culprit} culprit @param {Role} role @param {GraphNode[]} nodes */
function layOutStretch(culprit, role, nodes) {
  const difference = culprit.difference ?? {};
  /** @type {HTMLElement[][]} */
  const layers = [];
  /** @type {HTMLElement[][]} */
  const edges = [];
  /** @type {Map<string, {box: HTMLElement, depth: number}>} */
  const made = new Map();
  /** @param {HTMLElement} box @param {number} depth */
  const place = (box, depth) => {
    (layers[depth] ??= []).push(box);
    return { box, depth };
  };
  /** @param {string} name @param {boolean} marked */
  const pill = (name, marked) => h("div", marked ? "value marked" : "value", clipped(name));

  nodes.forEach((node, i) => {
    const blamed = i === difference[`${role}_node`];
    const attribute = blamed && difference.attribute;
    const inputs = node.inputs.filter(Boolean);
    const depth = 1 + Math.max(0, ...inputs.map((name) => made.get(name)?.depth ?? 0));
    const box = h("div", blamed ? "node marked" : "node", h("b", {}, node.op_type),
      culprit.cause === "opset" && blamed && h("mark", {}, `opset ${node.opset}`),
      clipped([node.path, node.name].filter(Boolean).join("/")),
      attributeList(node, (name) => name === attribute, attribute ? [attribute] : []));
    for (const name of inputs) {
      const from = made.get(name) ?? place(pill(name, name === difference[`${role}_input`]), depth - 1);
      made.set(name, from);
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

/** @param {Culprit} culprit @param {Role} role */
function stretchGraph(culprit, role) {
  const all = culprit[role]?.nodes ?? [];
  const caption = h("figcaption", {}, role, all.length > 1 && ` · ${counted(all.length, "node")}`);
  if (!all.length) return h("figure", {}, caption, h("p", "empty", `No node in the ${role}`));
  const { layers, edges } = layOutStretch(culprit, role, all);
  const wires = svg("svg", { "aria-hidden": "true" });
  const graph = h("div", "graph", wires, layers.map((boxes) => h("div", "layer", boxes)));
  new ResizeObserver(() => fill(wires, edges.map(([from, to]) => {
    const x = from.offsetLeft + from.offsetWidth / 2, y = from.offsetTop + from.offsetHeight, end = to.offsetTop;
    const middle = to.offsetLeft + to.offsetWidth / 2, reach = to.offsetWidth / 2 - 12;
    const endX = middle + Math.max(-reach, Math.min(reach, (x - middle) / 3));
    return svg("path", { d: `M${x} ${y}C${x} ${y + 12} ${endX} ${end - 14} ${endX} ${end}m-3 -5l3 5l3 -5` });
  }))).observe(graph);
  return h("figure", {}, caption, h("div", "scrolls", graph));
}

/** @param {Culprit} culprit */
export const culpritTone = (culprit) => (culprit.nature === "logic" ? "bad" : "warn");

/** @param {Culprit} culprit @param {number} n @param {Source} source */
function culpritCard(culprit, n, { server }) {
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
    h("div", "stretches", stretchGraph(culprit, "baseline"), stretchGraph(culprit, "candidate")));
}

/** @param {Run} run @param {Source} source */
export function culpritsSection({ culprits }, source) {
  const logic = culprits.filter((culprit) => culprit.nature === "logic").length;
  return culprits.length > 0 && section(counted(culprits.length, "culprit"),
    abridged(culprits, Math.min(logic || 2, 5), (shown) => shown.map((one, n) => culpritCard(one, n, source))));
}
