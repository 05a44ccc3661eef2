// An einsum run: the timings of its two forms, and the plan.
import { abridged, action, counted, duration, figure, h, section, table } from "./dom.js";

/** @param {number[][]} shapes */
const shapeList = (shapes) => shapes.map((shape) => shape.join("×") || "scalar").join(", ");

/** Each case has its own scale, since sizes differ by orders of magnitude.
 * @param {Timing[]} forms */
function timingBars(forms) {
  const longest = Math.max(...forms.map((form) => form.max_exec));
  /** @param {number} seconds */
  const span = (seconds) => `${(100 * seconds) / longest}%`;
  return [h("h4", "mono", `${forms[0].eq} · ${shapeList(forms[0].shapes)}`), forms.map((form) => [
    h("span", {}, form.dec === "dec" ? "decomposed" : "direct"),
    h("div", { title: `${form.repeat} timings of ${counted(form.number, "call")}` },
      h("i", { class: form.dec, style: { width: span(form.average) } }),
      h("u", { style: { left: span(form.min_exec), width: span(form.max_exec - form.min_exec) } })),
    h("span", "figure", `${duration(form.average)} ± ${duration(form.deviation)}`)])];
}

/** @param {EinsumPlan} plan */
function planSection({ shapes, steps, flops, direct_flops: direct }) {
  return section([`Plan for ${shapeList(shapes)}`,
    h("small", {}, `${figure(flops)} FLOP, against ${figure(direct)} directly`)],
    table(["Step", "Equation", "Shape", "Matrix product", "#FLOP"], steps.map(({ gemm, ...step }) => [
      h("code", {}, `${step.output} = ${step.op}(${step.inputs.join(", ")})`), h("code", {}, step.equation),
      shapeList([step.shape]), gemm && `${gemm.batch} × (m ${gemm.m}, n ${gemm.n}, k ${gemm.k})`,
        figure(step.flops)])));
}

/** @param {Run} run @param {Source} source */
export function einsumSections({ timings = [], plans = [] }, { server }) {
  const cases = timings.flatMap((timing, i) => (timing.dec === "einsum" ? [timings.slice(i, i + 2)] : []));
  return [
    cases.length > 0 && section(["Time for a call",
      h("small", {}, `${timings[0].rt} · the mean, with the range of timings`)],
      abridged(cases, 12, (shown) => h("div", "card bars timings", shown.map(timingBars)))),
    plans.length > 0 && [abridged(plans, 3, (shown) => shown.map(planSection)),
      server && h("div", "actions",
        action("Download the decomposition", () => server.download("model", "einsum.onnx")))],
  ];
}
