// A run's first view: what was asked, what is to blame, what to do, and then the outputs.
import { adviceSection, requirementsSection } from "./advice.js";
import { chartCard } from "./chart.js";
import { checkSections } from "./check.js";
import { culpritsSection } from "./culprits.js";
import { holdsScores } from "./dataset.js";
import { ROLES, culpritTone } from "./detail.js";
import { abridged, badge, clipped, counted, figure, h, percent, section, table } from "./dom.js";
import { einsumSections } from "./einsum.js";
import { go, linkHere } from "./shell.js";

/** @param {Run} run @param {Output} output */
function outputCells(run, output) {
  const { name, candidate_name: other, metrics, status } = output, passed = status === "SUCCESS";
  const least = Number(output.least_tolerance) * 1.005; // so that it is never rounded down
  return [
    h("div", "mono", name, other != null && other !== name && ` → ${other}`),
    badge(passed ? "agrees" : status.toLowerCase().replace("result_", "").replace("_", " "),
      passed ? "good" : run.passed ? "" : "bad"),
    figure(metrics?.abs), figure(metrics?.l2),
    h("div", "muted", [!passed && output.message?.replace(/\.$/, ""),
      !passed && least > 0 && least < Infinity && `a tolerance of ${figure(least)} would pass`,
      output.top1 != null && holdsScores(run, output) && (!passed || Number(output.top1) < 1) &&
        `top-1 agreement ${percent(output.top1)}, top-5 ${percent(output.top5 ?? NaN)}`,
    ].filter(Boolean).join(" · ")),
  ];
}

/** @param {Run} run */
function outputsSection(run) {
  const { outputs, tolerance } = run, several = outputs.some(({ pooled }) => pooled?.samples > 1);
  const failingFirst = [...outputs].sort((a, b) => Number(a.status === "SUCCESS") - Number(b.status === "SUCCESS"));
  return outputs.length > 0 && section(
    ["Outputs", tolerance && h("small", {}, several && "each on a sample with its worst outcome · ",
      `atol ${tolerance.scaled ? "up to " : ""}${figure(tolerance.atol)} · rtol ${figure(tolerance.rtol)}`)],
    abridged(failingFirst, 5, (shown) => h("div", "outputs",
      table(["Name", "Status", "#Largest difference", "#Relative L2", "Detail"],
        shown.map((output) => outputCells(run, output))))));
}

/** @param {Run} run */
function culpritPins({ culprits }) {
  const logic = culprits.filter(({ nature }) => nature === "logic").length;
  return culprits.slice(0, Math.min(logic || 5, 50)).flatMap((culprit, n) =>
    culprit.row == null ? [] : [{ x: culprit.row, label: String(n + 1), tone: culpritTone(culprit) }]);
}

/** @param {Run} run @param {Pin[]} pinned */
export function profileSection({ profile = [], tolerance }, pinned) {
  const xs = profile.map(({ row }) => row);
  return profile.length > 1 && profile.some((point) => point.cumulative || point.local) &&
    section(["Error along the graph", h("small", {}, "relative L2")], chartCard({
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

/** @param {Run} run @param {Source} source @returns {View} */
export function summaryView(run, source) {
  const aside = [requirementsSection(run), adviceSection(run)], culprits = culpritsSection(run, source);
  return {
    element: h("div", "page",
      (culprits || aside.some(Boolean)) &&
        h("div", "answer", aside.some(Boolean) && h("div", "page", aside), culprits),
      run.warnings.length > 0 && abridged(run.warnings, 3, (shown) => shown.map((text) => h("p", "notice warn", text))),
      outputsSection(run), checkSections(run), einsumSections(run, source), profileSection(run, culpritPins(run)),
      weightsSection(run)),
  };
}
