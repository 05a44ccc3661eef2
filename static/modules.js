// Sorts rows into a tree of modules: by the nodes' names or, where those say nothing, by repeated operators.
import { isParameter } from "./network.js";

const MOST_CHILDREN = 100, MOST_LOOSE = 12, DEEPEST_MODULE = 16;
const LEAST_PERIOD = 3, LONGEST_PERIOD = 2000, MOST_PERIODS = 100;

/** @param {End | undefined} end */
const isNode = (end) => !!end && !end.constant && (end.kind === "RESULT" || end.kind === "NODE");

/** Exporters write /encoder/layer.0/Add or encoder.layer.0.add. Null for a name that places nothing.
 * @param {string} name */
function moduleOfName(name) {
  const parts = name.includes("/") ? name.split("/") : name.split(/\.(?!\d)/);
  return parts.length > 1 ? parts.slice(0, -1).filter(Boolean).slice(0, DEEPEST_MODULE) : null;
}

/** The period that repeats furthest from a place, and the length of its whole repeats.
 * @param {string[]} ops @param {number} start */
function repeatAt(ops, start) {
  let best = { period: 1, length: 0 };
  const longest = Math.min(LONGEST_PERIOD, (ops.length - start) / 2);
  for (let period = LEAST_PERIOD, tried = 0; period <= longest && tried < MOST_PERIODS; period++) {
    if (ops[start + period] !== ops[start] || (best.length && period % best.period === 0 && period < best.length))
      continue;
    tried++;
    let same = 0;
    while (start + same + period < ops.length && ops[start + same] === ops[start + same + period]) same++;
    const length = period * Math.floor(1 + same / period);
    if (same >= period && length > best.length) best = { period, length };
  }
  return best;
}

/** @param {End[]} nodes @returns {(string[] | null)[]} */
function modulesByRepeats(nodes) {
  const ops = nodes.map((end) => end.op);
  /** @type {string[][]} */
  const modules = [];
  for (let blocks = 0; modules.length < ops.length;) {
    const { period, length } = repeatAt(ops, modules.length);
    for (let i = 0; i < length; i++) modules.push([`block ${blocks + Math.floor(i / period)}`]);
    blocks += length / period;
    if (!length) modules.push([]);
  }
  return modules;
}

/** One model lends the modules: the first whose names place most of its nodes.
 * @param {Vertex[]} vertices @param {Role[]} roles */
function placeNodes(vertices, roles) {
  const ends = vertices.flatMap((vertex) => vertex.ends).filter(isNode);
  const models = roles.map((role) => {
    const nodes = ends.filter((end) => end.role === role);
    return { nodes, modules: nodes.map((end) => moduleOfName(end.node || end.name)) };
  });
  const named = models.find(({ nodes, modules }) => modules.filter((path) => path?.length).length > nodes.length / 3);
  const { nodes } = named ?? models[0], modules = named?.modules ?? modulesByRepeats(nodes);
  /** @type {(string[] | null | undefined)[]} */
  const paths = Array(vertices.length);
  // Each iteration of a loop repeats the names, so a subgraph is a module of its own.
  nodes.forEach(({ vertex, path }, i) => (paths[vertex.index] = path ? [path] : modules[i]));
  return { paths, named: !!named };
}

/** @param {string} name @param {Vertex} [vertex] @returns {Part} */
const newPart = (name, vertex) =>
  ({ name, vertex, children: [], rows: 0, error: -1, local: -1, harm: -1, culprits: new Set() });

/** @param {Vertex} vertex */
const firstReader = (vertex) => vertex.ends.flatMap((end) => end.readers.slice(0, 1))[0]?.vertex;

/** @param {Part[]} parts @returns {Part} */
function rangeOf(parts) {
  const [first, last] = [parts[0], parts[parts.length - 1]].map(({ name }) => name.slice(name.lastIndexOf("/") + 1));
  return { ...newPart(`${first} … ${last}`), children: parts };
}

/** A long run of nodes would push the modules beside it out of sight.
 * @param {Part[]} parts */
function foldLooseNodes(parts) {
  /** @type {Part[][]} */
  const runs = [];
  parts.forEach((part, i) =>
    (part.vertex && parts[i - 1]?.vertex ? runs[runs.length - 1].push(part) : runs.push([part])));
  return runs.flatMap((run) => (runs.length > 1 && run.length > MOST_LOOSE ? rangeOf(run) : run));
}

/** Joins a module with its only module, cuts long lists into ranges, and adds up what each part holds.
 * @param {Part} part */
function settle(part) {
  while (!part.vertex && part.name && part.children.length === 1 && !part.children[0].vertex) {
    part.name += `/${part.children[0].name}`;
    part.children = part.children[0].children;
  }
  const { vertex } = part, children = part.children = foldLooseNodes(part.children);
  const size = MOST_CHILDREN ** Math.floor(Math.log(children.length - 1) / Math.log(MOST_CHILDREN) || 0);
  if (size > 1) {
    part.children = Array.from({ length: Math.ceil(children.length / size) },
      (_, i) => rangeOf(children.slice(i * size, (i + 1) * size)));
  }
  if (vertex) {
    Object.assign(part, { rows: 1, error: vertex.error, local: vertex.local, harm: vertex.harm });
    if (vertex.culprit != null) part.culprits.add(vertex.culprit);
  }
  for (const child of part.children) {
    settle(child);
    part.rows += child.rows;
    for (const key of /** @type {const} */ (["error", "local", "harm"])) part[key] = Math.max(part[key], child[key]);
    for (const culprit of child.culprits) part.culprits.add(culprit);
  }
}

/** For each row, the index of the node that it belongs to: its own, or a parameter's first reader that is none.
 * @param {Vertex[]} vertices */
function ownersOf(vertices) {
  /** @type {number[]} */
  const owners = Array(vertices.length);
  for (const vertex of vertices) {
    const chain = new Set([vertex]);
    for (const link of chain) if (owners[link.index] == null && isParameter(link)) chain.add(firstReader(link) ?? link);
    const { index } = [...chain][chain.size - 1], owner = owners[index] ?? index;
    for (const link of chain) owners[link.index] = owner;
  }
  return owners;
}

/** A node that has no module goes with its only producer, or else with its first reader.
 * @param {Vertex[]} vertices @param {(string[] | null | undefined)[]} paths */
function placeTheRest(vertices, paths) {
  const nodes = vertices.filter((vertex) => isNode(vertex.ends[0]));
  for (const { index, ends } of nodes) {
    const producers = ends[0].inputs.filter((input) => !input.constant);
    if (producers.length === 1) paths[index] ??= paths[producers[0].vertex.index];
  }
  for (const vertex of nodes.reverse()) paths[vertex.index] ??= paths[firstReader(vertex)?.index ?? -1];
}

/** @param {Vertex[]} vertices @param {Role[]} roles */
export function moduleTree(vertices, roles) {
  const { paths, named } = placeNodes(vertices, roles), root = newPart(""), owners = ownersOf(vertices);
  const leaves = vertices.map((vertex) => newPart(vertex.ends[0]?.node || vertex.ends[0]?.name, vertex));
  placeTheRest(vertices, paths);
  /** @type {Map<string, Part>} */
  const modules = new Map();
  /** @param {string[]} path @returns {Part} */
  const moduleAt = (path) => {
    const key = path.join("/");
    let part = path.length ? modules.get(key) : root;
    if (!part) {
      modules.set(key, part = newPart(path[path.length - 1]));
      moduleAt(path.slice(0, -1)).children.push(part);
    }
    return part;
  };
  for (const vertex of vertices) {
    const { index, ends } = vertex, leaf = leaves[index];
    if (!ends.length) continue;
    if (owners[index] !== index) leaves[owners[index]].children.push(leaf);
    else if (ends[0].kind === "INPUT" || ends[0].kind === "OUTPUT") moduleAt([`(${ends[0].op}s)`]).children.push(leaf);
    else moduleAt(isParameter(vertex) ? ["(unread parameters)"] : paths[index] ?? []).children.push(leaf);
  }
  settle(root);
  return { root, named };
}
