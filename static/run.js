// A finished run: the verdict, and beneath it one of several views.
import { changesView } from "./changes.js";
import { datasetView, hasDataset } from "./dataset.js";
import { isPaired } from "./detail.js";
import { Diff } from "./diff.js";
import { badge, counted, duration, fill, h, labelsOf, moment, outcomeOf, percent } from "./dom.js";
import { fixView, modelDownload } from "./fix.js";
import { graphView } from "./graph.js";
import { outlineView } from "./outline.js";
import { linkHere, linkTo } from "./shell.js";
import { sitesView } from "./sites.js";
import { summaryView } from "./summary.js";

/** @param {Run} run */
function modelList(run) {
  return h("dl", "models", Object.entries(run.models ?? {}).map(([role, model]) => {
    const coverage = run.coverage?.[/** @type {Role} */ (role)];
    const file = (role === "candidate" && run.written?.file_name) || (run.file_names?.[role] ?? model.file);
    const facts = [counted(model.nodes, "node"), model.opsets["ai.onnx"] && `opset ${model.opsets["ai.onnx"]}`,
      coverage && coverage.results > 0 && `${percent(coverage.share)} of results matched`];
    return h("div", {}, h("dt", {}, role),
      h("dd", { title: model.producer }, h("b", {}, file),
        h("span", "muted", facts.map((fact) => fact ? ` · ${fact}` : ""))));
  }));
}

/** @param {Run} run @param {Source} source */
export function verdictBanner(run, source) {
  const { word, tone } = outcomeOf(run), { project } = run, { server } = source, finding = run.diagnosis ?? run.verdict;
  const facts = [
    run.mode === "nodes" ? "compare nodes" : run.kind,
    project && (server ? h("a", { href: linkTo("/runs", { project }) }, project) : project),
    run.branch, run.commit?.slice(0, 12), ...labelsOf(run),
    run.created_at && moment(run.created_at), run.seconds != null && `took ${duration(run.seconds)}`,
  ];
  const [headline, explanation] = (run.summary || `The run is ${run.state}.`).split(/(?<=\.)( .*)/s);
  document.title = `${word} · ${project ?? run.kind} · Lockstep`;
  return h("header", `card verdict ${tone}`,
    h("p", "facts", badge(word + (finding ? ` · ${finding}` : ""), `solid ${tone}`),
      facts.map((fact) => !!fact && h("span", {}, fact))),
    h("h1", {}, headline), explanation && h("p", "explanation", explanation), run.models && modelList(run),
    run.written && h("div", "actions", modelDownload(run, source)));
}

/** The views that a run has something for, with the one that opens first.
 * @param {Run} run @param {Source} source @returns {Record<string, (run: Run, source: Source) => View>} */
function viewsOf(run, source) {
  const hasRows = !!(run.marks || run.row_count), rows = hasRows && { rows: () => new Diff(run, source) };
  const rounds = !!(run.twin || run.sites?.length || run.keep_float32?.length);
  return {
    ...(run.edits && { fix: fixView }),
    ...(run.kind === "trace" && rows),
    summary: summaryView,
    ...(hasRows && { graph: graphView, outline: outlineView }),
    ...rows,
    ...(rounds && { rounding: sitesView }),
    ...(hasDataset(run) && { data: datasetView }),
    ...(source.server && run.state === "done" && (isPaired(run) || run.kind === "check") && { changes: changesView }),
  };
}

/** @param {Run} run @param {Source} source @returns {View} */
export function runView(run, source) {
  const makers = viewsOf(run, source), names = Object.keys(makers), stage = h("div");
  const banner = verdictBanner(run, source);
  const tabs = names.map((view) => h("a", { href: linkHere({ view }) }, view));
  /** @type {Record<string, View>} those that have been opened, which keep their state */
  const views = {};
  let current = "";
  return {
    element: h("div", "page run", banner,
      names.length > 1 && h("nav", { class: "tabs", "aria-label": "Views" }, tabs), stage),
    follow(query) {
      const asked = query.get("view") ?? ([...query].length ? "rows" : "");
      const name = names.includes(asked) ? asked : names[0], view = views[name] ??= makers[name](run, source);
      tabs.forEach((tab, i) => tab.setAttribute("aria-current", String(names[i] === name)));
      banner.classList.toggle("brief", name !== names[0] && name !== "summary");
      if (name !== current) {
        fill(stage, view.element);
        scrollTo(0, 0);
      }
      current = name;
      view.follow?.(query);
    },
    key: (event) => views[current]?.key?.(event),
  };
}
