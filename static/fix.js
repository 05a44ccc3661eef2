// A fix: what it changed, what that cost, and the models that it tried on the way.
import { chartCard } from "./chart.js";
import { abridged, action, badge, byteSize, counted, h, percent, section, table, wordList } from "./dom.js";

/** @param {Run} run @param {Source} source */
export function modelDownload({ written }, { server }) {
  return written && server && action(`Download ${written.file_name} (${byteSize(written.size)})`,
    () => server.download("model", written.file_name), "primary");
}

/** @param {Trial[]} curve @param {string} title @param {(trial: Trial) => number} costOf
 * @param {(cost: number) => string} format */
function curveSection(curve, title, costOf, format) {
  const trials = [...curve].sort((a, b) => costOf(a) - costOf(b)), xs = trials.map(costOf);
  return xs[0] < xs[xs.length - 1] && section([title, h("small", {}, "relative L2 of each model tried")], chartCard({
    title, xs, marks: [], ends: [format(xs[0]), format(xs[xs.length - 1])],
    series: [true, false].map((met) => ({
      name: met ? "meets the requirements" : "misses them", style: met ? "met" : "missed",
      values: trials.map((trial) => (trial.met === met ? trial.l2 : null)),
    })),
    describe: (i) => `${counted(trials[i].edits, "edit")} · ${format(xs[i])}`,
  }));
}

/** @param {Run} run @returns {View} */
export function fixView({ edits = [], cost, curve = [], converter, held_out: heldOut }) {
  return {
    element: h("div", "page",
      h("div", "halves",
        section(counted(edits.length, "edit"), edits.length > 0 ? abridged(edits, 4, (shown) => h("ol", "card list",
          shown.map(({ kind, message }) => h("li", {}, badge(kind), " ", message))))
          : h("p", "card empty", "The model was written as it was.")),
        cost && section("Cost", table(["", "#Before", "#After"], [
          ["Size", byteSize(cost.bytes.before), byteSize(cost.bytes.after)],
          ["Multiply-adds in low precision", percent(cost.low_precision_share.before),
            percent(cost.low_precision_share.after)]]),
        h("p", "muted", heldOut ? "The verdict is from samples that the search did not use."
          : "No samples were held out from the search for the verdict."))),
      h("div", "halves even",
        curveSection(curve, "Error against multiply-adds in high precision",
          (trial) => 1 - trial.low_precision_share, percent),
        curveSection(curve, "Error against the weights' size", (trial) => trial.weight_bytes, byteSize)),
      Object.entries(converter ?? {}).map(([argument, names]) => names.length > 0 &&
        section(["To convert again", h("small", {}, "give the converter these as ", h("code", {}, argument))],
          wordList(names)))),
  };
}
