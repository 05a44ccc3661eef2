// What changed since the previous run of the same project, branch and labels.
import { metricFigure, metricName, metricsOf } from "./dataset.js";
import { culpritTone } from "./detail.js";
import { abridged, awaited, badge, clipped, counted, h, moment, outcomeOf, section, table } from "./dom.js";
import { linkTo } from "./shell.js";

/** @param {string} title @param {(Culprit & {index: number})[]} culprits @param {string} run that has them */
function changedCulprits(title, culprits, run) {
  return culprits.length > 0 && section(counted(culprits.length, `${title} culprit`), abridged(culprits, 5, (shown) =>
    h("ul", "card list", shown.map((culprit) => h("li", {}, badge(culprit.nature, culpritTone(culprit)), " ",
      culprit.message, " ", culprit.row != null &&
        h("a", { href: linkTo(`/runs/${run}`, { view: "graph", row: culprit.row }) }, "Show in the graph"))))));
}

/** Pooled figures are compared only with pooled ones.
 * @param {Run} run @param {Changes["outputs"][0]} change @returns {Child[][]} */
function moveLines(run, { name, before, after }) {
  const output = run.outputs.find((one) => one.name === name);
  if (!before || !after || !output)
    return [[clipped(name), "Output", before ? "present" : "–", after ? "present" : "–"]];
  const key = before.pooled && after.pooled ? "pooled" : "metrics";
  return metricsOf(run, output).flatMap((metric) => {
    const [then, now] = [before, after].map((one) => metricFigure(metric, one[key]?.[metric]));
    return then === now ? [] : [[clipped(name), metricName(metric), then, now]];
  });
}

/** @param {Run} run @param {Changes} changes */
function changesPage(run, { since, outputs, matched_by: method, ...culprits }) {
  if (!since) return h("p", "card empty", "No earlier run has the same kind, project, branch and labels.");
  const { word, tone } = outcomeOf(since), moves = outputs.flatMap((change) => moveLines(run, change));
  return h("div", "page",
    h("p", "notice", "Since ", h("a", { href: linkTo(`/runs/${since.id}`) }, moment(since.created_at ?? ""),
      since.commit && ` · ${since.commit.slice(0, 8)}`), " ", badge(word, tone),
    ` Culprits: ${culprits.new.length} new, ${culprits.gone.length} gone, ${culprits.unchanged.length} unchanged`,
    method === "place" ? ", matched by their nodes." : "."),
    changedCulprits("new", culprits.new, run.id ?? ""), changedCulprits("gone", culprits.gone, since.id ?? ""),
    moves.length > 0 && section("Metrics that moved",
      abridged(moves, 10, (shown) => table(["Output", "Metric", "#Before", "#Now"], shown))),
    changedCulprits("unchanged", culprits.unchanged, run.id ?? ""));
}

/** @param {Run} run @param {Source} source @returns {View} */
export function changesView(run, { server }) {
  const element = h("div");
  return {
    element,
    follow: (query) => element.replaceChildren(awaited(async () =>
      server && changesPage(run, await server.changes(query.get("since") ?? "")))),
  };
}
