// Errors on a log scale, and other figures on a linear one: along a graph, against a cost, or over runs.
import { figure, fill, h, svg } from "./dom.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {number[]} xs ascending
 * @property {Series[]} series
 * @property {(point: number) => string} describe
 * @property {(x: number) => void} [pick]
 * @property {[string, string]} ends the labels of the x axis
 * @property {Pin[]} marks
 * @property {number} [tolerance]
 * @property {boolean} [linear] for what is no error, such as a share
 * @property {(value: Figure | null | undefined) => string} [format]
 */

const PLOT = { left: 60, right: 12, top: 26, bottom: 168, zero: 184, height: 206 };

/** Spans the values with powers of ten. Zero has a line of its own, and NaN and infinity go to the top.
 * @param {Chart} chart */
function logScale({ series, tolerance }) {
  const logs = [...series.flatMap((one) => one.values), tolerance].map((y) => Math.log10(Number(y)));
  const finite = logs.filter(Number.isFinite);
  const high = finite.length ? Math.ceil(Math.max(...finite)) : 0;
  const low = Math.min(Math.max(Math.floor(Math.min(...finite)), -9), high - 2); // below 1e-9, all is noise
  const ticks = [0];
  for (let power = high; power >= low; power -= Math.ceil((high - low) / 5)) ticks.push(10 ** power);
  /** @param {number} value */
  const up = (value) => {
    if (value === 0) return PLOT.zero;
    const share = Number.isFinite(value) ? Math.max(Math.log10(value) - low, 0) / (high - low) : 1;
    return PLOT.bottom - share * (PLOT.bottom - PLOT.top);
  };
  return { ticks, up };
}

/** @param {Chart} chart */
function linearScale({ series }) {
  const finite = series.flatMap((one) => one.values).map((y) => Number(y ?? NaN)).filter(Number.isFinite);
  const low = finite.length ? Math.min(...finite) : 0, size = Math.max(low, ...finite) - low;
  /** @param {number} value */
  const up = (value) => (Number.isFinite(value)
    ? PLOT.zero - (size ? (value - low) / size : 0.5) * (PLOT.zero - PLOT.top)
    : value < 0 ? PLOT.zero : PLOT.top);
  return { ticks: size ? [low, low + size / 2, low + size] : [low], up };
}

/** @param {Chart} chart @param {(x: number) => number} across @param {number} width */
function chartParts(chart, across, width) {
  const { ticks, up } = chart.linear ? linearScale(chart) : logScale(chart), { format = figure } = chart;
  const end = width - PLOT.right;
  /** @param {number} value @param {string} style */
  const level = (value, style) => svg("path", { class: style, d: `M${PLOT.left} ${up(value)}H${end}` });
  /** @param {number} x @param {number} y @param {string} anchor @param {string} text */
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

  return [
    ticks.map((tick) => [level(tick, "grid"), label(PLOT.left - 8, up(tick) + 4, "end", format(tick))]),
    label(PLOT.left, PLOT.height - 3, "start", chart.ends[0]),
    label(end, PLOT.height - 3, "end", chart.ends[1]),
    !!chart.tolerance && level(chart.tolerance, "tolerance"),
    chart.marks.map(({ x, label: text, tone }) => svg("g", { class: `pin ${tone}` },
      svg("path", { d: `M${across(x)} 18V${PLOT.zero}` }),
      svg("circle", { cx: across(x), cy: 10, r: 9 }), label(across(x), 14, "middle", text))),
    chart.series.map(({ style, values }) => {
      const points = values.flatMap((y, i) => (y == null ? [] : [[across(chart.xs[i]), up(Number(y))]]));
      return points.length > 0 && [
        // In steps, since a slope would suggest values between the points.
        style === "curve" && svg("path",
          { class: "curve", d: `M${points.map(([x, y], i) => (i ? `H${x}V${y}` : `${x} ${y}`)).join("")}` }),
        (style !== "curve" || points.length < 50) &&
          svg("path", { class: `${style} points`, d: `M${points.join("h0M")}h0` })];
    }),
  ];
}

/** @param {Chart} chart */
export function chartCard(chart) {
  const { xs, series } = chart;
  const picture = svg("svg", { height: PLOT.height, "aria-hidden": "true" });
  const hairline = svg("path", { class: "hairline" });
  const readout = h("span", { class: "readout", "aria-live": "polite" });
  let width = 0, current = -1;
  /** @param {number} x */
  const across = (x) =>
    PLOT.left + 8 + ((x - xs[0]) / (xs[xs.length - 1] - xs[0] || 1)) * (width - PLOT.left - PLOT.right - 16);

  /** @param {number} point */
  function pointAt(point) {
    current = Math.min(Math.max(point, 0), xs.length - 1);
    hairline.setAttribute("d", `M${across(xs[current])} ${PLOT.top}V${PLOT.zero}`);
    fill(readout, chart.describe(current), series.map(({ name, values }) =>
      values[current] != null && ` · ${name} ${(chart.format ?? figure)(values[current])}`));
  }

  /** @param {MouseEvent} event */
  function pointer(event) {
    const { left, top } = picture.getBoundingClientRect();
    const distances = xs.map((x) => Math.abs(across(x) - event.clientX + left));
    pointAt(distances.indexOf(Math.min(...distances)));
    const pin = chart.marks.find(({ x }) => Math.abs(across(x) - event.clientX + left) < 9);
    if (event.type === "click") chart.pick?.(pin && event.clientY - top < PLOT.top ? pin.x : xs[current]);
  }

  /** @param {KeyboardEvent} event */
  function keydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -xs.length, End: xs.length }[event.key];
    if (step) pointAt(current + step);
    else if (event.key === "Enter" && current >= 0) chart.pick?.(xs[current]);
    else return;
    event.preventDefault();
  }

  const plot = h("div", {
    class: "plot", tabindex: 0, role: "application", click: pointer, mousemove: pointer, keydown,
    "aria-label": `${chart.title}. The arrow keys choose a point${chart.pick ? " and Enter opens it" : ""}.`,
  }, picture);
  new ResizeObserver(() => {
    width = plot.clientWidth;
    fill(picture, chartParts(chart, across, width), hairline);
  }).observe(plot);
  return h("div", "card chart", h("div", "legend",
    series.map(({ name, style }) => h("span", `key ${style}`, name)),
    !!chart.tolerance && h("span", "key tolerance", `tolerance ${figure(chart.tolerance)}`), readout), plot);
}
