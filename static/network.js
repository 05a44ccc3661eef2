// Both models as graphs, from a few fields of every row. A row is a vertex, and each of its sides an end.
import { ROLES, isPaired, isStructural } from "./detail.js";

const ROW_FIELDS = ["mark", "metrics.l2", "metrics.dnan", "local_metrics.l2", "local_metrics.dnan", "culprit"];
const END_FIELDS = ["kind", "name", "path", "op_type", "node.name", "node.inputs", "quantisation"];

/** -1 if it was not measured.
 * @param {Figure | null} l2 @param {number | null} dnan */
const rankOf = (l2, dnan) => (l2 == null ? -1 : dnan || Number.isNaN(Number(l2)) ? Infinity : Number(l2));

/** @param {any[]} values of ROW_FIELDS, and then `width` for each role
 * @param {number} index @param {Role[]} roles @param {number} width */
function vertexOf(values, index, roles, width) {
  const [mark, l2, dnan, localL2, localDnan, culprit] = values;
  /** @type {Vertex} */
  const vertex =
    { index, mark, error: rankOf(l2, dnan), local: rankOf(localL2, localDnan), harm: -1, culprit, ends: [] };
  roles.forEach((role, i) => {
    const at = ROW_FIELDS.length + i * width;
    const [kind, name, path, op, node, reads, quantisation, outputs] = values.slice(at, at + width);
    if (!kind || (width > END_FIELDS.length && kind === "RESULT")) return; // there, a node's row stands for its results
    const computes = kind === "RESULT" || kind === "NODE";
    vertex.ends.push({
      vertex, role, kind, name, path, quantisation, node: (computes && node) || "",
      op: computes ? op ?? "" : kind.toLowerCase().replace("sparse_", ""),
      reads: kind === "OUTPUT" ? [name] : (reads ?? []).filter(Boolean),
      makes: kind === "OUTPUT" ? [] : outputs ?? [name],
      inputs: [], readers: [], constant: kind.endsWith("INITIALIZER"),
    });
  });
  return vertex;
}

/** @param {Run} run @returns {Role[]} */
export const graphRoles = (run) => (isPaired(run) ? ROLES : ["candidate"]);

export class Network {
  /** @param {Vertex[]} vertices by their rows' index */
  constructor(vertices) {
    this.vertices = vertices;
    /** @type {Map<string, End>} */
    this.makers = new Map();
    const ends = vertices.flatMap((vertex) => vertex.ends);
    for (const end of ends) for (const name of end.makes) this.makers.set(`${end.role}\0${end.path}\0${name}`, end);
    for (const end of ends) {
      const found = end.reads.map((name) => this.maker(end.role, end.path, name));
      end.inputs = [...new Set(found)].flatMap((input) => (input && input !== end ? [input] : []));
      for (const input of end.inputs) input.readers.push(end);
      if (end.kind === "RESULT" || end.kind === "NODE") end.constant = found.every((input) => input?.constant);
    }
  }

  /** A subgraph may read the values of the graphs around it.
   * @param {Role} role @param {string} path @param {string} name */
  maker(role, path, name) {
    for (let scope = path; ; scope = scope.slice(0, Math.max(scope.lastIndexOf("/"), 0))) {
      const end = this.makers.get(`${role}\0${scope}\0${name}`);
      if (end || !scope) return end;
    }
  }
}

/** A parameter, or a value that is computed from parameters alone.
 * @param {Vertex} vertex */
export const isParameter = (vertex) => vertex.ends.every((end) => end.constant);

/** @param {Run} run @param {Source} source */
async function fetchNetwork(run, source) {
  const roles = graphRoles(run), own = isStructural(run) ? [...END_FIELDS, "node.outputs"] : END_FIELDS;
  const fields = [...ROW_FIELDS, ...roles.flatMap((role) => own.map((field) => `${role}.${field}`))].join();
  /** @type {Vertex[]} */
  const vertices = [];
  for (let more = true; more;) {
    const page = await source.rows({ fields, from: String(vertices.length), limit: "10000" });
    for (const values of /** @type {any[]} */ (page.rows))
      vertices.push(vertexOf(values, vertices.length, roles, own.length));
    more = page.next != null;
  }
  for (const { row, harm } of run.sites ?? []) {
    const vertex = vertices[row ?? -1];
    if (vertex) vertex.harm = Math.max(vertex.harm, rankOf(harm, 0));
  }
  return new Network(vertices);
}

/** @type {WeakMap<Run, Promise<Network>>} */
const networks = new WeakMap();

/** Fetched once for a run, unless that fails.
 * @param {Run} run @param {Source} source */
export function networkOf(run, source) {
  const network = networks.get(run) ?? fetchNetwork(run, source);
  networks.set(run, network);
  network.catch(() => networks.delete(run));
  return network;
}
