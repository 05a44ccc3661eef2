// Everything about one row.
import { action, clipped, counted, figure, h, table, typeOf } from "./dom.js";

/** @type {Role[]} */
export const ROLES = ["baseline", "candidate"];

/** @type {Record<string, {word: string, style: string, symbol: string}>} */
export const MARKS = {
  "=": { word: "agree", style: "same", symbol: "=" },
  "~": { word: "differ", style: "changed", symbol: "~" },
  "-": { word: "baseline only", style: "removed", symbol: "−" },
  "+": { word: "candidate only", style: "added", symbol: "+" },
};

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

/** @param {Culprit | undefined} culprit */
export const culpritTone = (culprit) =>
  (culprit?.accepted ? "quiet" : culprit?.nature === "precision" ? "warn" : "bad");

/** @param {Culprit} culprit @param {number} n */
export const culpritPin = (culprit, n) =>
  h("span", { class: `number ${culpritTone(culprit)}`, title: "Culprit" }, n + 1);

/** Each once, though culprits may share one.
 * @param {Run} run */
export const culpritRows = ({ culprits }) => [...new Set(culprits.flatMap(({ row }) => row ?? []))];

/** Such a node's scale and zero point are not worth a box each.
 * @param {string} op */
export const convertsCodes = (op) => op === "QuantizeLinear" || op === "DequantizeLinear";

/** @param {Quantisation | null | undefined} codes */
export function quantisationLine(codes) {
  return codes && h("div", "codes", h("span", {}, `scale ${figure(codes.scale)}`), " ",
    h("span", {}, `zero point ${Number(codes.zero_point)}`), " ",
    h("span", {}, `range ${figure(codes.low)} to ${figure(codes.high)}`));
}

/** @param {Side} side @param {Side | null} other @param {string} title */
function sideDetail(side, other, title) {
  const { node } = side;
  /** @param {string} term @param {Child} value */
  const fact = (term, value) => !!value && [h("dt", {}, term), h("dd", {}, value)];
  return [h("h4", {}, title), h("dl", {},
    fact(side.kind.toLowerCase().replace("_", " "), side.name), fact("in", side.path), fact("type", typeOf(side)),
    fact("codes", quantisationLine(side.quantisation)), fact("summary", side.summary !== "????" && side.summary),
    node && [
      fact("node", [h("b", {}, node.op_type), ` ${node.name}`]),
      fact("opset", `${node.domain || "ai.onnx"} ${node.opset}`),
      fact("inputs", node.inputs.length > 0 && node.inputs.map((name) => clipped(name || "(omitted)"))),
      fact("attributes", attributeList(node, differingAttributes(node, other?.node)))])];
}

/** @param {Row} row */
function metricsTable({ metrics, local_metrics: local }) {
  /** @type {[keyof Omit<Metrics, "rep">, string][]} */
  const names = [["abs", "largest difference"], ["rel", "largest relative"], ["l2", "relative L2"],
    ["cosine", "cosine"], ["snr_db", "signal to noise, dB"], ["dnan", "NaN on one side"]];
  const columns = [metrics, local].flatMap((one) => one ?? []);
  const headings = [metrics && "#cumulative", local && "#local"].flatMap((one) => one ?? []);
  return columns.length > 0 && table(["Metric", ...headings], names.map(([key, label]) => [label,
    ...columns.map((one) => (key === "cosine" ? Number(one[key]).toFixed(6) : figure(one[key])))]));
}

/** @param {Metrics} metrics */
function histogram({ rep, n, dnan }) {
  const labels = ["0", "≤ 1e-4", "≤ 1e-3", "≤ 0.01", "≤ 0.1", "≤ 1", "≤ 10", "≤ 100", "> 100", "NaN"];
  const above = [n - dnan, ...rep, 0];
  const counts = labels.map((_, i) => (i + 1 < above.length ? Math.max(above[i] - above[i + 1], 0) : dnan));
  const last = Math.max(...counts.map((count, i) => (count ? i : 0)));
  return [h("h4", {}, `Sizes of the differences, of ${counted(n)}`), h("div", "bars histogram",
    counts.slice(0, last + 1).map((count, i) => [h("span", {}, labels[i]),
      h("div", {}, count > 0 && h("i", { style: { width: `${(100 * count) / Math.max(...counts)}%` } })),
      h("span", "figure", counted(count))]))];
}

/** @param {Row} row @param {Run} run @param {Source} source @param {Child} controls for its header */
export function rowDetail(row, run, { server }, controls) {
  const paired = isPaired(run);
  const present = ROLES.flatMap((role, i) => {
    const side = row[role];
    return side ? [{ role, side, other: row[ROLES[1 - i]] }] : [];
  });
  // The server cannot recompute a check's references, a fix's tensors, or those that were never run.
  const computed = present.filter(({ role, side }) =>
    side.kind !== "NODE" && !side.container && (paired || role === "candidate") && isRepeatable(run));
  const culprit = row.culprit == null ? null : run.culprits[row.culprit];
  return [
    h("header", {}, h("h3", {}, `Row ${row.index}`),
      paired && h("span", `badge ${MARKS[row.mark].style}`, `${MARKS[row.mark].symbol} ${MARKS[row.mark].word}`),
      h("span", "actions", controls)),
    culprit && h("p", `notice ${culpritTone(culprit)}`,
      h("b", {}, `Culprit ${Number(row.culprit) + 1}. `), culprit.message),
    row.note && h("p", "notice", row.note),
    row.layout && h("p", "notice", `The candidate's value is the baseline's, transposed by [${row.layout.perm}].`),
    metricsTable(row),
    server && computed.length > 0 && [
      server.inspect({ ...row, baseline: paired ? row.baseline : null }),
      h("div", "actions", computed.map(({ role }) => action(`Download ${paired ? role : "tensor"}.npy`,
        () => server.download(`rows/${row.index}/tensor?side=${role}`, `row-${row.index}-${role}.npy`))))],
    row.metrics?.rep && histogram(row.metrics),
    present.map(({ role, side, other }) => sideDetail(side, other, titlesOf(run)[ROLES.indexOf(role)])),
  ];
}

/** @param {Run} run */
export const isPaired = (run) => run.kind === "compare" || run.kind === "fix";

/** Whether a server can compute the run's values again.
 * @param {Run} run */
export const isRepeatable = (run) => run.kind !== "fix" && !isStructural(run);

/** @param {Run} run */
export const titlesOf = (run) => (isPaired(run) ? ["Baseline", "Candidate"] : ["Reference", "Model"]);

/** Whether the run compared nodes without running them.
 * @param {Run} run */
export const isStructural = (run) => run.mode === "nodes";
