// The list of runs, and a project's metrics over time.
import { apiJson } from "./api.js";
import { chartCard } from "./chart.js";
import { metricFigure, metricName, metricsOf } from "./dataset.js";
import {
  action, badge, chooser, fill, h, labelled, labelsOf, loading, moment, outcomeOf, problem, section, table,
} from "./dom.js";
import { go, linkTo } from "./shell.js";

/** @typedef {{run: string, commit: string | null, created_at: string, status: string, value: Figure | null}} Point */

const LINEAR_METRICS = ["cosine", "psnr", "top1", "accuracy_drop", "boxes", "failing"];

/** @param {Run} run */
function runCells(run) {
  const { word, tone } = outcomeOf(run), { project, file_names: files = {} } = run;
  const models = [files.baseline, files.candidate, files.model].filter(Boolean).join(" → ");
  return [
    badge(run.diagnosis ? `${word} · ${run.diagnosis}` : word, tone),
    h("div", {}, h("a", { href: linkTo(`/runs/${run.id}`) }, h("b", {}, models || `A run of ${run.kind}`)),
      models && run.kind !== "compare" && [" ", badge(run.kind)], h("div", "muted summary", run.summary)),
    h("div", {}, project && h("a", { href: linkTo("/runs", { project }) }, project),
      labelsOf(run).map((label) =>
        [" ", h("a", { class: "badge", href: linkTo("/runs", { project, label }) }, label)])),
    h("span", "mono unbroken", [run.branch, run.commit?.slice(0, 8)].filter(Boolean).join(" @ ")),
    h("time", "muted", moment(run.created_at ?? "")),
  ];
}

/** A run that is judged by requirements may pass outside the tolerance, so only others are marked as failing.
 * @param {{points: Point[], failing_since: Point | null}} trend @param {string} metric @param {boolean} byTolerance */
function trendChart({ points: newestFirst, failing_since: since }, metric, byTolerance) {
  const points = [...newestFirst].reverse();
  if (!points.length) return h("p", "card empty", "No run has measured this output.");
  /** @param {Point} point */
  const describe = (point) => moment(point.created_at) + (point.commit ? ` · ${point.commit.slice(0, 8)}` : "");
  /** @param {number} i */
  const failed = (i) => byTolerance && i >= 0 && points[i].status !== "SUCCESS";
  return [
    byTolerance && since && h("p", "notice bad", "Failing since ",
      h("a", { href: linkTo(`/runs/${since.run}`) }, describe(since))),
    chartCard({
      title: `${metricName(metric)} over time`, xs: points.map((_, i) => i), linear: LINEAR_METRICS.includes(metric),
      series: [{ name: metricName(metric), style: "curve", values: points.map(({ value }) => value) }],
      format: (value) => metricFigure(metric, value),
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
  /** @type {Run | null} */
  const run = query.project && judged ? await apiJson(`v1/runs/${judged.id}`) : null;
  if (!run?.outputs.length) return null;
  const output = query.output || run.outputs[0].name, metric = query.metric || "l2";
  const metrics = metricsOf(run, run.outputs.find(({ name }) => name === output) ?? run.outputs[0]);
  /** @param {string} name @param {string} value @param {string[][]} choices */
  const picker = (name, value, choices) => {
    const select = chooser({
      "aria-label": name, change: () => go(linkTo("/runs", { ...query, [name.toLowerCase()]: select.value })),
    }, Object.fromEntries(choices));
    select.value = value;
    return select;
  };
  const { project, branch, label } = query;
  const trend = await apiJson("v1/trend", { project, branch, label, output, metric, limit: "200" });
  return section(["Over time", picker("Output", output, run.outputs.map(({ name }) => [name, name])),
    picker("Metric", metric, metrics.map((name) => [name, metricName(name)]))],
  trendChart(trend, metric, !run.requirements?.length));
}

/** @returns {View} */
export function historyView() {
  /** @param {string[]} values */
  const any = (...values) => ({ "": "any", ...Object.fromEntries(values.map((value) => [value, value])) });
  const controls = [
    ...["project", "branch", "commit", "label"].map((name) => h("input", { name, size: 12 })),
    chooser({ name: "diagnosis" }, any("equivalent", "rounding", "fault", "undecided")),
    chooser({ name: "verdict" }, any("identical", "close", "different")),
    chooser({ name: "state" }, any("queued", "running", "done", "failed", "cancelled")),
    chooser({ name: "kind" }, any("compare", "fix", "check", "trace", "einsum")),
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
        fill(list, h("div", "runs", table(["Outcome", "Models", "Project", "Source", "Created"], runs.map(runCells))),
          page.next && action("Show older runs", () => showPage(page.next)));
      } else if (Object.values(asked).some(Boolean)) fill(list, h("p", "card empty", "No run matches these filters."));
      else fill(list, h("p", "card empty", "No runs yet. ", h("a", { href: "#/new" }, "Compare two models"), "."));
    }

    try {
      await showPage("");
      fill(trend, await trendSection({ ...Object.fromEntries(query), ...asked }, runs));
      if (trend.firstChild) list.before(trend);
    } catch (error) {
      fill(list, problem(error, () => follow(query)));
    }
  }

  document.title = "Runs · Lockstep";
  return {
    follow,
    element: h("div", "page", h("h1", {}, "Runs"),
      h("details", { class: "filters", open: innerWidth > 700 }, h("summary", {}, "Filters"),
        h("div", { class: "toolbar", role: "search", change: () => go(linkTo("/runs", filters())) },
          controls.map((control) => labelled(control.name, control)))), results),
  };
}
