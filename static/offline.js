// The entry of a report written with --format html, whose rows are in the page.
// That format joins this module and its imports into one script. So import plain names from "./FILE.js" at the top
// of a module, begin a line with each export, and keep top-level names unique among modules.
import { runView } from "./run.js";
import { startShell } from "./shell.js";

/** @param {Metrics | null} metrics */
const errorOf = (metrics) => (!metrics ? -1 : metrics.dnan ? Infinity : Number(metrics.abs));

/** Answers as GET /v1/runs/{id}/rows does.
 * @param {Row[]} all @returns {Source} */
function embeddedSource(all) {
  return {
    async rows({ from, cursor, limit, mark, name, op_type: op, min_error: least, sort, fields }) {
      /** @param {Row} row @param {(side: Side) => boolean} test */
      const either = (row, test) => [row.baseline, row.candidate].some((side) => side && test(side));
      const rows = from ? all : all.filter((row) => (!mark || mark.includes(row.mark)) &&
        (!name || either(row, (side) => side.name.toLowerCase().includes(name.toLowerCase()))) &&
        (!op || either(row, (side) => side.op_type === op)) && (!least || errorOf(row.metrics) >= Number(least)));
      const key = sort === "error" ? "metrics" : "local_metrics";
      if (sort) rows.sort((a, b) => errorOf(b[key]) - errorOf(a[key]) || 0);
      const start = Number(cursor ?? from ?? 0), end = start + Number(limit);
      const paths = fields?.split(",").map((path) => path.split("."));
      /** @param {any} row @returns {any} */
      const project = (row) => paths?.map((path) => path.reduce((value, name) => value?.[name], row)) ?? row;
      return { rows: rows.slice(start, end).map(project), next: end < rows.length ? String(end) : null };
    },
  };
}

/** @param {string} id */
const embedded = (id) => JSON.parse(document.getElementById(id)?.textContent ?? "");

document.querySelector("nav")?.remove();
startShell(() => runView(embedded("report"), embeddedSource(embedded("rows"))));
