// A run over a data set: pooled metrics against their bounds, their spread, the worst samples, and generated tokens.
import { abridged, badge, clipped, counted, figure, h, percent, section, table } from "./dom.js";

/** @type {Record<string, string>} */
const METRIC_NAMES = {
  l2: "Relative L2", abs: "Largest difference", cosine: "Least cosine", psnr: "PSNR, dB", top1: "Top-1 agreement",
  kl: "KL divergence", accuracy_drop: "Drop in accuracy", boxes: "F1 of boxes",
  failing: "Samples outside the tolerance",
};

/** @param {string} metric */
export const metricName = (metric) => METRIC_NAMES[metric] ?? metric;

/** Three digits would round a cosine, or a share just short of its bound, up to 1.
 * @param {string} metric @param {Figure | null | undefined} value */
export function metricFigure(metric, value) {
  const fine = ["cosine", "top1", "boxes"].includes(metric) && value != null && Number.isFinite(Number(value));
  return fine ? String(Number(Number(value).toFixed(6))) : figure(value);
}

/** @param {Run} run @param {string | null} output @param {string} metric */
function boundsOn({ requirements = [] }, output, metric) {
  return requirements.flatMap(({ requirement, met, output: about }) => {
    const [, name, bound] = /(\w+)=([^=]*)$/.exec(requirement) ?? [];
    return about === output && name === metric ? [{ met, bound }] : [];
  });
}

/** Whether an output's largest element means something. Its shape cannot tell scores from embeddings; its name may.
 * @param {Run} run @param {Output} output */
export function holdsScores(run, { name, top1, pooled }) {
  if (pooled?.accuracy || ["top1", "kl"].some((metric) => boundsOn(run, name, metric).length)) return true;
  return top1 != null && (/logit|prob|score/i.test(name) || !/hidden|embed|pool|feature|state|box/i.test(name));
}

/** @param {Run} run @param {Output} output */
export function metricsOf(run, output) {
  return Object.keys(METRIC_NAMES).filter((metric) => (output.pooled ?? output.metrics ?? {})[metric] != null &&
    (holdsScores(run, output) || (metric !== "top1" && metric !== "kl")));
}

/** From the least to the most, with one deviation about the mean, and any bounds.
 * @param {string} metric @param {Spread} spread @param {number[]} bounds */
function spreadStrip(metric, spread, bounds) {
  const [min, mean, std, max] = [spread.min, spread.mean, spread.std, spread.max].map(Number);
  const from = Math.min(min, ...bounds), size = Math.max(max, ...bounds) - from;
  /** @param {string} style @param {number} start @param {number} end */
  const piece = (style, start, end) => h("i", {
    class: style, style: { left: `${(100 * (start - from)) / size}%`, width: `${(100 * (end - start)) / size}%` },
  });
  return h("div", "spread",
    h("div", { title: `mean ${metricFigure(metric, spread.mean)}, deviation ${figure(spread.std)}` },
      size > 0 && size < Infinity && [piece("extent", min, max),
        piece("deviation", Math.max(mean - std, min), Math.min(mean + std, max)), piece("mean", mean, mean),
        bounds.map((bound) => piece("bound", bound, bound))]),
    h("span", {}, `${metricFigure(metric, spread.min)} to ${metricFigure(metric, spread.max)}`));
}

/** @param {{met: boolean, bound: string}[]} bounds */
const boundBadges = (bounds) =>
  bounds.map(({ met, bound }) => badge(`${met ? "meets" : "misses"} ${bound}`, met ? "good" : "bad"));

/** @param {Run} run @param {Output} output */
function pooledSection(run, output) {
  const { name, pooled = {} } = output, { samples, mask, accuracy, worst = [] } = pooled;
  const lines = metricsOf(run, output).map((metric) => {
    const bounds = boundsOn(run, name, metric), spread = samples > 1 && pooled.spread?.[metric];
    return [metricName(metric), metricFigure(metric, pooled[metric]), boundBadges(bounds),
      spread && spreadStrip(metric, spread, bounds.map(({ bound }) => Number(bound)))];
  });
  return section([h("code", {}, name), h("small", {}, counted(samples, "sample"),
    mask && ` · without the positions that ${mask} marks as padding`,
    accuracy && ` · accuracy ${percent(accuracy.baseline)} in the baseline, ` +
      `${percent(accuracy.candidate)} in the candidate`)],
  h("div", "halves pooled", table(["Metric", "#Pooled", "Bound", samples > 1 ? "Spread over samples" : ""], lines),
    samples > 1 && worst.length > 0 && table(["Worst samples", "#Relative L2"],
      worst.map((/** @type {{label: string, l2: Figure}} */ { label, l2 }) => [clipped(label), figure(l2)]))));
}

/** @param {number[]} baseline @param {number[]} candidate @param {number} n */
function tokenTable(baseline, candidate, n) {
  const parting = baseline.findIndex((token, i) => token !== candidate[i]), same = parting < 0 ? Infinity : parting;
  /** @param {string} role @param {number[]} tokens */
  const line = (role, tokens) => h("tr", {}, h("th", {}, role),
    tokens.map((token, i) => h("td", i < same ? "" : "muted", i === same ? h("mark", {}, token) : token)));
  return h("div", "card", h("h4", {}, `Sequence ${n}: `,
    parting < 0 ? "the same throughout" : `parts after ${counted(parting, "token")}`),
  h("div", { class: "scrolls", tabindex: 0 },
    h("table", {}, line("baseline", baseline), line("candidate", candidate))));
}

/** @param {Run} run */
function generationSection(run) {
  const { generation } = run;
  return generation && section(["Generated tokens", h("small", {}, "their ids, chosen greedily")],
    h("p", {}, `The shortest common start is ${counted(generation.same_tokens, "token")}. `,
      boundBadges(boundsOn(run, null, "same_tokens")), " Along the baseline's tokens, top-1 agreement is ",
      `${percent(generation.top1)} and the KL divergence ${figure(generation.kl)}.`),
    h("div", "tokens", abridged(generation.baseline, 5, (shown) =>
      shown.map((tokens, n) => tokenTable(tokens, generation.candidate[n] ?? [], n)))));
}

/** @param {Run} run */
export const hasDataset = ({ generation, outputs, requirements = [] }) =>
  !!generation || outputs.some(({ pooled }) => pooled?.samples > 1) ||
  requirements.some(({ output }) => output != null);

/** @param {Run} run @returns {View} */
export function datasetView(run) {
  const measured = run.outputs.filter(({ pooled }) => pooled);
  const own = measured.filter(({ pooled }) => !pooled?.cache), caches = measured.filter(({ pooled }) => pooled?.cache);
  return {
    element: h("div", "page", generationSection(run), abridged([...own, ...caches], Math.min(own.length || 1, 3),
      (shown) => shown.map((output) => pooledSection(run, output)))),
  };
}
