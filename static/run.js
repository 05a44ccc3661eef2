// A finished run: the verdict first, then what explains it.
import { logChart } from "./chart.js";
import { checkSections } from "./check.js";
import { culpritTone, culpritsSection } from "./culprits.js";
import { ROLES } from "./detail.js";
import { Diff } from "./diff.js";
import {
  abridged, badge, clipped, counted, duration, figure, h, moment, outcomeOf, percent, section, table,
} from "./dom.js";
import { einsumSections } from "./einsum.js";
import { go, linkHere, linkTo } from "./shell.js";

/** @param {Run} run */
function modelList(run) {
  return h("dl", "models", Object.entries(run.models ?? {}).map(([role, model]) => {
    const coverage = run.coverage?.[/** @type {Role} */ (role)];
    const file = run.request?.find(({ name }) => name === role)?.file_name ?? model.file;
    const facts = [counted(model.nodes, "node"), model.opsets["ai.onnx"] && `opset ${model.opsets["ai.onnx"]}`,
      coverage && `${percent(coverage.share)} of results matched`];
    return h("div", {}, h("dt", {}, role),
      h("dd", { title: model.producer }, h("b", {}, file),
        h("span", "muted", facts.map((fact) => fact ? ` · ${fact}` : ""))));
  }));
}

/** @param {Run} run @param {Source} source */
export function verdictBanner(run, { server }) {
  const { word, tone } = outcomeOf(run), { project } = run;
  const facts = [
    run.mode === "nodes" ? "compare nodes" : run.kind,
    project && (server ? h("a", { href: linkTo("/runs", { project }) }, project) : project),
    run.branch, run.commit?.slice(0, 12), ...Object.entries(run.labels ?? {}).map((pair) => pair.join("=")),
    run.created_at && moment(run.created_at), run.seconds != null && `took ${duration(run.seconds)}`,
  ];
  const [headline, explanation] = (run.summary || `The run is ${run.state}.`).split(/(?<=\.)( .*)/s);
  document.title = `${word} · ${project ?? run.kind} · Lockstep`;
  return h("header", `card verdict ${tone}`,
    h("p", "facts", badge(word + (run.verdict ? ` · ${run.verdict}` : ""), `solid ${tone}`),
      facts.map((fact) => !!fact && h("span", {}, fact))),
    h("h1", {}, headline, h("span", {}, explanation)), run.models && modelList(run));
}

/** @param {Output} output */
function outputCells(output) {
  const { name, candidate_name: other, metrics, status } = output, passed = status === "SUCCESS";
  const least = Number(output.least_tolerance) * 1.005; // so that it is never rounded down
  return [
    h("div", "mono", name, other != null && other !== name && ` → ${other}`),
    badge(passed ? "agrees" : status.toLowerCase().replace("result_", "").replace("_", " "), passed ? "good" : "bad"),
    figure(metrics?.abs), figure(metrics?.l2),
    h("div", "muted", [!passed && output.message?.replace(/\.$/, ""),
      !passed && least > 0 && least < Infinity && `a tolerance of ${figure(least)} would pass`,
      output.top1 != null && (!passed || Number(output.top1) < 1) &&
        `top-1 agreement ${percent(output.top1)}, top-5 ${percent(output.top5 ?? NaN)}`,
    ].filter(Boolean).join(" · ")),
  ];
}

/** @param {Run} run */
function outputsSection({ outputs, tolerance }) {
  const failingFirst = [...outputs].sort((a, b) => Number(a.status === "SUCCESS") - Number(b.status === "SUCCESS"));
  return outputs.length > 0 && section(
    ["Outputs", tolerance && h("small", {}, `atol ${figure(tolerance.atol)} · rtol ${figure(tolerance.rtol)}`)],
    abridged(failingFirst, 5, (shown) => h("div", "outputs",
      table(["Name", "Status", "#Largest difference", "#Relative L2", "Detail"], shown.map(outputCells)))));
}

/** @param {Run} run */
function profileSection({ profile = [], culprits, tolerance }) {
  const xs = profile.map(({ row }) => row);
  const logic = culprits.filter(({ nature }) => nature === "logic").length;
  const pinned = culprits.slice(0, Math.min(logic || 5, 50)).flatMap((culprit, n) =>
    culprit.row == null ? [] : [{ x: culprit.row, label: String(n + 1), tone: culpritTone(culprit) }]);
  return profile.length > 1 && profile.some((point) => point.cumulative || point.local) &&
    section(["Error along the graph", h("small", {}, "relative L2")], logChart({
      title: "Error along the graph", xs, tolerance: tolerance?.rtol,
      marks: pinned.map((mark) => ({ ...mark, x: Math.max(mark.x, xs[0]) })).reverse(),
      series: [{ name: "cumulative", style: "curve", values: profile.map((point) => point.cumulative) },
        { name: "local", style: "dots", values: profile.map((point) => point.local) }],
      ends: [`row ${xs[0]}`, `row ${counted(xs[xs.length - 1])}`],
      describe: (point) => `row ${xs[point]}`, pick: (row) => go(linkHere({ row })),
    }));
}

/** @param {Run} run */
function weightsSection({ weights }) {
  return !!weights?.different.length && section(["Weights that differ",
    h("small", {}, `${weights.paired} paired · ${weights.agreeing} agree · ${weights.rounded} rounded`)],
  abridged(weights.different, 5, (shown) => table(["Baseline", "Candidate", "Difference"], shown.map((weight) => [
    ...ROLES.map((role) => h("a", { href: linkHere({ name: weight[role] }) }, clipped(weight[role] ?? ""))),
    weight.message]))));
}

/** @param {Run} run */
function float32Section({ keep_float32: candidate = [], keep_float32_baseline: baseline = [] }) {
  /** @param {string} role @param {string[]} names */
  const list = (role, names) => names.length > 0 && [h("h4", {}, `By the ${role}'s names`),
    h("pre", { class: "card scrolls whole", tabindex: 0 },
      `[${names.map((name) => JSON.stringify(name)).join(", ")}]`)];
  return candidate.length > 0 && section(["Best kept in float32", h("small", {}, "for a converter's exclusion list")],
    list("candidate", candidate), String(baseline) !== String(candidate) && list("baseline", baseline));
}

/** @param {Run} run @param {Source} source @returns {View} */
export function runView(run, source) {
  const diff = run.marks || run.row_count ? new Diff(run, source) : null;
  return {
    element: h("div", "page", verdictBanner(run, source),
      run.warnings.length > 0 && abridged(run.warnings, 3, (shown) => shown.map((text) => h("p", "notice warn", text))),
      outputsSection(run), culpritsSection(run, source), checkSections(run), einsumSections(run, source),
      profileSection(run), weightsSection(run), float32Section(run), diff?.element),
    follow: (query) => diff?.follow(query),
    key: (event) => diff?.key(event),
  };
}
