// The report as the viewer reads it (see docs/report.md), for tsc alone.

/** A non-finite number is a string, which Number() reads. */
type Figure = number | string;
type Role = "baseline" | "candidate";
type Child = Node | string | number | null | undefined | false | Child[];

interface Quantisation { scale: Figure; zero_point: Figure; low: Figure; high: Figure }

interface Metrics {
  [name: string]: any;
  abs: Figure; rel: Figure; sum: Figure; l2: Figure; cosine: Figure; snr_db: Figure;
  n: number; dnan: number; argmax: number; rep: number[];
}

interface GraphNode {
  name: string; op_type: string; domain: string; opset: number; path: string;
  inputs: string[]; outputs: string[]; attributes: Record<string, string>; quantisation?: Quantisation;
}

interface Side {
  kind: string; name: string; path: string; op_type: string | null; dtype: string | null;
  shape: (number | string | null)[] | null; summary: string; container?: string; node?: GraphNode;
  quantisation?: Quantisation;
}

interface Layout { shape: number[]; perm: number[] }

interface Row {
  index: number; mark: string; baseline: Side | null; candidate: Side | null;
  metrics: Metrics | null; local_metrics: Metrics | null;
  layout: Layout | null; note: string | null; culprit: number | null;
}

interface Output {
  name: string; candidate_name?: string; status: string; message: string; metrics: Metrics | null;
  least_tolerance?: Figure; top1?: Figure; top5?: Figure; pooled?: Record<string, any>;
}

interface Culprit {
  nature: string; cause: string; message: string; reaches_output?: boolean;
  baseline: { nodes: GraphNode[] }; candidate: { nodes: GraphNode[] };
  row?: number | null; sample_label?: string; local_error?: Figure | null; harm?: Figure | null;
  evidence?: string; fingerprint?: string; accepted?: boolean; group?: number;
  channel?: { axis: number; index: number; error: Figure } | null;
  difference?: {
    baseline_node?: number | null; candidate_node?: number | null; attribute?: string | null;
    baseline_input?: string | null; candidate_input?: string | null;
  } | null;
}

/** What to mark in a stretch. With a `twin`, every attribute that differs from its. */
interface Blame {
  focus?: number | null; attribute?: string | null; operand?: string | null; opset?: boolean; twin?: GraphNode;
}

interface Placed { ref_name: string; run_name: string | null; row?: number | null }

interface Reference extends Placed {
  status: string; dtype: string; shape: number[]; op_type?: string | null; layout?: string; metrics?: Metrics;
}

interface Bracket { message: string; nodes: GraphNode[]; last_agreeing: Placed | null; first_disagreeing: Placed }

interface Timing {
  eq: string; dec: string; rt: string; shapes: number[][]; repeat: number; number: number;
  average: number; deviation: number; min_exec: number; max_exec: number;
}

interface EinsumPlan {
  shapes: number[][]; flops: number; direct_flops: number;
  steps: { op: string; inputs: string[]; output: string; equation: string; shape: number[]; flops: number;
           gemm: { batch: number; m: number; n: number; k: number } | null }[];
}

interface Spread { min: Figure; mean: Figure; std: Figure; max: Figure }
interface Histogram { low: Figure; high: Figure; counts: number[] }

interface Site {
  side: Role; kind: string; name: string; counterpart: string | null; dtype: string; loss: string | null;
  local_error: Figure; harm: Figure | null; measured: boolean;
  row?: number | null; range?: number[] | null; histogram?: Histogram;
}

interface Trial { edits: number; weight_bytes: number; low_precision_share: number; l2: Figure; met: boolean }

interface Changes extends Record<"new" | "gone" | "unchanged", (Culprit & { index: number })[]> {
  since: Run | null; matched_by: string;
  outputs: { name: string; before: Output | null; after: Output | null }[];
}

interface Run {
  id?: string; kind: string; mode?: string; state: string; verdict: string | null; passed: boolean; summary: string;
  project?: string | null; branch?: string | null; commit?: string | null; labels?: Record<string, string>;
  created_at?: string; seconds?: number; row_count?: number; marks?: string;
  progress?: { phase: string; share: number };
  file_names?: Record<string, string>; inputs?: { generated: boolean };
  diagnosis?: string | null; loss?: string | null; sites?: Site[];
  twin?: { sites: number; identical: boolean; l2: Figure | null; unverified: number } | null;
  requirements?: { requirement: string; output: string | null; met: boolean; message: string }[];
  generation?: Record<Role, number[][]> & { same_tokens: number; kl: Figure; top1: Figure };
  edits?: { kind: string; message: string }[]; curve?: Trial[]; held_out?: boolean;
  cost?: Record<"bytes" | "low_precision_share", { before: number; after: number }>;
  converter?: Record<string, string[]> | null; written?: { size: number; file_name: string };
  models?: Record<string, { file: string; nodes: number; producer: string; opsets: Record<string, number> }>;
  outputs: Output[]; culprits: Culprit[]; warnings: string[];
  tolerance?: { atol: number; rtol: number; scaled?: boolean };
  coverage?: Record<Role, { results: number; matched: number; share: number }>;
  weights?: { paired: number; agreeing: number; rounded: number;
              different: { baseline: string; candidate: string; message: string }[] };
  timings?: Timing[]; plans?: EinsumPlan[];
  references?: Reference[]; brackets?: Bracket[];
  keep_float32?: string[]; keep_float32_baseline?: string[];
  profile?: { row: number; cumulative: Figure | null; local: Figure | null }[];
}

interface RowPage { rows: Row[]; next: string | null }

/** Where a run's view reads from: the API, or a report inside the page. */
interface Source {
  /** `query` is that of GET /v1/runs/{id}/rows. */
  rows(query: Record<string, string>): Promise<RowPage>;
  /** What only a server can do. `path` is below the run's. */
  server?: {
    download(path: string, file: string): Promise<void>;
    changes(since: string): Promise<Changes>;
    inspect(row: Row): HTMLElement;
  };
}

interface View {
  element: HTMLElement;
  /** Follows the address's query, once the element is in the page and whenever a link changes it. */
  follow?(query: URLSearchParams): void;
  key?(event: KeyboardEvent): void;
}

interface Tensor { shape: number[]; values: ArrayLike<number> }

interface Series { name: string; style: string; values: (Figure | null | undefined)[] }

interface Pin { x: number; label: string; tone: string }
interface Seat { box: HTMLElement; depth: number }

/** A row in the graph. Its errors are relative L2, and -1 if they were not measured. */
interface Vertex {
  index: number; mark: string; error: number; local: number; harm: number; culprit: number | null; ends: End[];
}

/** One model's side of a vertex. `reads` and `makes` name values, and `inputs` and `readers` are their ends. */
interface End {
  vertex: Vertex; role: Role; kind: string; name: string; path: string; op: string; node: string;
  reads: string[]; makes: string[]; inputs: End[]; readers: End[]; constant: boolean; quantisation: Quantisation | null;
}
type Way = "inputs" | "readers";
type Network = import("./network.js").Network;

/** A module, or a row with its parameters. The figures cover all that it holds. */
interface Part {
  name: string; vertex?: Vertex; children: Part[]; rows: number;
  error: number; local: number; harm: number; culprits: Set<number>;
}
