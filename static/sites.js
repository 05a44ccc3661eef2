// Where precision is lost: the rounding sites by harm, their place in the model, and one site's values.
import { abridged, badge, clipped, counted, figure, fill, h, section, table, wordList } from "./dom.js";
import { linkHere } from "./shell.js";
import { profileSection } from "./summary.js";

const SITES_PINNED = 5;

/** Counts are on a log scale, since a few clipped values can do all the harm.
 * @param {Histogram} histogram @param {number[] | null | undefined} range */
function siteHistogram({ low: least, high: most, counts }, range) {
  const low = Number(least), high = Number(most), bin = (high - low) / counts.length;
  // A range far wider than the values, as float16's usually is, would squeeze them into a line.
  const slack = 4 * (high - low), from = Math.min(low, Math.max(range?.[0] ?? low, low - slack));
  const to = Math.max(high, Math.min(range?.[1] ?? high, high + slack));
  /** @param {number} start @param {number} end */
  const span = (start, end) => ({
    left: `${(100 * (start - from)) / (to - from || 1)}%`, width: `${(100 * (end - start)) / (to - from || 1)}%`,
  });
  /** @param {number} i */
  const outside = (i) => !!range && (low + (i + 1) * bin < range[0] || low + i * bin > range[1]);
  const top = Math.log1p(Math.max(...counts)), clips = counts.some((count, i) => count && outside(i));
  const caption = `The exact values run from ${figure(low)} to ${figure(high)}. ` + (!range
    ? "The site has no single range."
    : `The site holds ${figure(range[0])} to ${figure(range[1])}${clips ? ", so the red bars lie outside" : ""}.`);
  return [
    h("div", { class: "spectrum", role: "img", "aria-label": caption },
      range && range[1] >= from && range[0] <= to &&
        h("u", { style: span(Math.max(range[0], from), Math.min(range[1], to)) }),
      counts.map((count, i) => count > 0 && h("i", {
        class: outside(i) && "bad", title: `${figure(low + i * bin)} to ${figure(low + (i + 1) * bin)}`,
        style: { ...span(low + i * bin, low + (i + 1) * bin), height: `${(100 * Math.log1p(count)) / top}%` },
      }))),
    h("div", "legend ends", h("span", {}, figure(from)),
      h("span", {}, range && "the range is shaded · ", "counts on a log scale"), h("span", {}, figure(to))),
    h("p", {}, caption),
  ];
}

/** @param {Site} site @param {number} n */
function siteCard(site, n) {
  const { histogram, counterpart, row } = site;
  return h("div", "card stack site",
    h("h3", {}, h("span", "number warn", n + 1), clipped(site.name)),
    h("p", "muted", `The ${site.side}'s ${site.kind}, in ${site.dtype}`,
      counterpart && counterpart !== site.name && [", for ", h("code", {}, counterpart)], ". ",
      row != null && h("a", { href: linkHere({ view: "graph", row }) }, "Show in the graph")),
    histogram && Number.isFinite(Number(histogram.high) - Number(histogram.low)) ? siteHistogram(histogram, site.range)
      : h("p", "empty", "The report has no histogram of this site."));
}

/** @param {Site} site @param {number} n @param {number} worst */
function siteCells(site, n, worst) {
  return [n + 1,
    h("a", { class: "mono", href: linkHere({ view: "rounding", site: n }), "data-site": n },
      site.counterpart ?? site.name),
    h("span", { class: "gauge", style: { "--share": Math.min(Number(site.harm) / worst, 1) || 0 } },
      site.harm != null && !site.measured && "≈ ", figure(site.harm)),
    figure(site.local_error),
    [h("span", "unbroken", `${site.dtype} ${site.kind}`), " ",
      site.loss && site.loss !== "rounding" && badge(site.loss, "warn")]];
}

/** @param {Run} run */
function twinSentence({ twin, loss }) {
  return twin && h("p", "notice", `${counted(twin.sites, "rounding site")}. `,
    (twin.identical || twin.l2 != null) && ["With all of them switched off, the outputs ",
      twin.identical ? "are identical. " : `differ by ${figure(twin.l2)} in relative L2. `],
    twin.unverified > 0 && `${counted(twin.unverified, "weight")} could not be traced to an original. `,
    loss && `On the sample that was searched, most of the loss is ${loss}.`);
}

/** @param {Run} run */
function float32Section({ keep_float32: candidate = [], keep_float32_baseline: baseline = [] }) {
  /** @param {string} role @param {string[]} names */
  const list = (role, names) => names.length > 0 && [h("h4", {}, `By the ${role}'s names`), wordList(names)];
  return candidate.length > 0 && section(["Best kept in float32", h("small", {}, "for a converter's exclusion list")],
    list("candidate", candidate), String(baseline) !== String(candidate) && list("baseline", baseline));
}

/** @param {Run} run @returns {View} */
export function sitesView(run) {
  const { sites = [] } = run, chosen = h("div", { class: "chosen", "aria-live": "polite" });
  const worst = Math.max(0, ...sites.map(({ harm }) => Number(harm)).filter(Number.isFinite));
  const pins = sites.slice(0, SITES_PINNED).flatMap(({ row, kind }, n) =>
    (row == null || kind !== "activation" ? [] : [{ x: row, label: String(n + 1), tone: "warn" }]));
  const element = h("div", "page", twinSentence(run),
    sites.length > 0 && section(
      ["Sites by harm", h("small", {}, "the outputs' relative L2 error from each site alone; ≈ marks an estimate")],
      h("div", "halves sites", abridged(sites, 10, (shown) => table(
        ["", "Tensor", "#Harm", "#Local", "Kind"], shown.map((site, n) => siteCells(site, n, worst)))),
      chosen)),
    profileSection(run, pins), float32Section(run));
  return {
    element,
    follow(query) {
      const n = sites[Number(query.get("site"))] ? Number(query.get("site")) : 0;
      fill(chosen, sites[n] && siteCard(sites[n], n));
      element.querySelector("[aria-current]")?.removeAttribute("aria-current");
      element.querySelector(`[data-site="${n}"]`)?.closest("tr")?.setAttribute("aria-current", "true");
      if (query.has("site")) chosen.scrollIntoView({ block: "nearest" });
    },
  };
}
