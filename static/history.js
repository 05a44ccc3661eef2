// The list of runs, and a project's error over time.
import { apiJson } from "./api.js";
import { logChart } from "./chart.js";
import {
  action, badge, chooser, fill, h, labelled, loading, moment, outcomeOf, problem, section, table,
} from "./dom.js";
import { go, linkTo } from "./shell.js";

/** @typedef {{run: string, commit: string | null, created_at: string, status: string,
 *   metrics: Metrics | null}} Point */

/** @param {Run} run */
function runCells(run) {
  const { word, tone } = outcomeOf(run), { project } = run;
  return [
    badge(word, tone),
    h("a", { class: "summary", href: linkTo(`/runs/${run.id}`) }, run.summary || `A ${run.kind} run`),
    run.kind, project && h("a", { class: "unbroken", href: linkTo("/runs", { project }) }, project),
    h("span", "mono unbroken", [run.branch, run.commit?.slice(0, 8)].filter(Boolean).join(" @ ")),
    h("time", "muted", moment(run.created_at ?? "")),
  ];
}

/** @param {{points: Point[], failing_since: Point | null}} trend */
function trendChart({ points: newestFirst, failing_since: since }) {
  const points = [...newestFirst].reverse();
  if (!points.length) return h("p", "card empty", "No run has measured this output.");
  /** @param {Point} point */
  const describe = (point) => moment(point.created_at) + (point.commit ? ` · ${point.commit.slice(0, 8)}` : "");
  /** @param {number} i */
  const failed = (i) => i >= 0 && points[i].status !== "SUCCESS";
  return [
    since && h("p", "notice bad", "Failing since ", h("a", { href: linkTo(`/runs/${since.run}`) }, describe(since))),
    logChart({
      title: "Error over time", xs: points.map((_, i) => i),
      series: [{ name: "largest difference", style: "curve", values: points.map(({ metrics }) => metrics?.abs) },
        { name: "relative L2", style: "dots", values: points.map(({ metrics }) => metrics?.l2) }],
      marks: points.flatMap((_, x) => (failed(x) && !failed(x - 1) ? [{ x, label: "✕", tone: "bad" }] : [])),
      ends: [moment(points[0].created_at), moment(points[points.length - 1].created_at)],
      describe: (i) => describe(points[i]), pick: (i) => go(linkTo(`/runs/${points[i].run}`)),
    })];
}

/** The outputs on offer are those of the newest run with a verdict.
 * @param {Record<string, string>} query
 * @param {Run[]} runs */
async function trendSection(query, runs) {
  const judged = runs.find((run) => run.verdict);
  /** @type {Output[]} */
  const outputs = query.project && judged ? (await apiJson(`v1/runs/${judged.id}`)).outputs : [];
  if (!outputs.length) return null;
  const output = query.output || outputs[0].name;
  const picker = chooser(
    { "aria-label": "Output", change: () => go(linkTo("/runs", { ...query, output: picker.value })) },
    Object.fromEntries(outputs.map(({ name }) => [name, name])));
  picker.value = output;
  const trend = await apiJson("v1/trend", { project: query.project, branch: query.branch, output, limit: "200" });
  return section(["Error over time", picker], trendChart(trend));
}

/** @returns {View} */
export function historyView() {
  /** @param {string[]} values */
  const any = (...values) => ({ "": "any", ...Object.fromEntries(values.map((value) => [value, value])) });
  const controls = [
    h("input", { name: "project" }), h("input", { name: "branch" }), h("input", { name: "commit" }),
    chooser({ name: "verdict" }, any("identical", "close", "different")),
    chooser({ name: "state" }, any("queued", "running", "done", "failed", "cancelled")),
    chooser({ name: "kind" }, any("compare", "check", "trace", "einsum")),
    h("input", { name: "since", type: "date" }),
  ];
  const filters = () => Object.fromEntries(controls.map(({ name, value }) => [name, value]));
  const results = h("div", "page");

  /** @param {URLSearchParams} query */
  async function follow(query) {
    for (const control of controls) control.value = query.get(control.name) ?? "";
    const asked = filters(), trend = h("div"), list = h("div", "stack", loading());
    /** @type {Run[]} */
    const runs = [];
    fill(results, list);

    /** @param {string} cursor */
    async function showPage(cursor) {
      const page = await apiJson("v1/runs", { ...asked, cursor, limit: "50" });
      runs.push(...page.runs);
      if (runs.length) {
        fill(list, table(["Outcome", "Summary", "Kind", "Project", "Source", "Created"], runs.map(runCells)),
          page.next && action("Show older runs", () => showPage(page.next)));
      } else if (Object.values(asked).some(Boolean)) fill(list, h("p", "card empty", "No run matches these filters."));
      else fill(list, h("p", "card empty", "No runs yet. ", h("a", { href: "#/new" }, "Compare two models"), "."));
    }

    try {
      await showPage("");
      fill(trend, await trendSection({ ...asked, output: query.get("output") ?? "" }, runs));
      if (trend.firstChild) list.before(trend);
    } catch (error) {
      fill(list, problem(error, () => follow(query)));
    }
  }

  document.title = "Runs · Lockstep";
  return {
    follow,
    element: h("div", "page", h("h1", {}, "Runs"),
      h("div", { class: "toolbar", role: "search", change: () => go(linkTo("/runs", filters())) },
        controls.map((control) => labelled(control.name, control))), results),
  };
}
