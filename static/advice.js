// The requirements that were met and missed, and what to do next.
import { abridged, badge, h, section } from "./dom.js";
import { linkHere } from "./shell.js";

/** @param {Run} run */
export function requirementsSection({ requirements = [] }) {
  const missedFirst = [...requirements].sort((a, b) => Number(a.met) - Number(b.met));
  return requirements.length > 0 && section("Requirements", abridged(missedFirst, 4, (shown) =>
    h("ul", "card list requirements", shown.map(({ requirement, met, message }) => h("li", {},
      badge(met ? "met" : "missed", met ? "good" : "bad"), " ", h("code", {}, requirement), " ",
      h("span", "muted", message))))));
}

/** @param {string} text */
const command = (text) => h("code", "command", text);

/** @param {Run} run @returns {Child[]} */
function stepsFor({ kind, diagnosis, passed, culprits, requirements = [], sites = [], loss, inputs }) {
  const open = culprits.filter(({ nature, accepted }) => nature === "logic" && !accepted);
  const proven = open.filter(({ evidence }) => evidence !== "suspected"), [first] = [...proven, ...open];
  const imprecise = diagnosis === "rounding" && !passed, fix = kind !== "fix";
  return [
    first?.row != null && [h("a", { href: linkHere({ view: "graph", row: first.row }) },
      `See culprit ${culprits.indexOf(first) + 1} in the graph`), proven.length ? ", and mend the conversion there."
      : ". It is only a suspicion."],
    proven.length > 0 && fix && ["Or let ", command("lockstep fix"), " try to mend the model."],
    proven.length > 0 && !passed && first.fingerprint &&
      ["If the difference is intended, add ", command(`--accept ${first.fingerprint}`), "."],
    imprecise && !requirements.length && ["If this much error will do, ask for what matters in place of a tolerance: ",
      command("--require no-fault"), ", and a bound such as ", command("--require l2=0.05"), "."],
    imprecise && loss === "clipping" && "Calibrate on data that is more like these inputs.",
    imprecise && sites.length > 0 && [h("a", { href: linkHere({ view: "rounding" }) }, "See which sites do the harm"),
      fix && [", or let ", command("lockstep fix --require …"), " try to meet a bound"], "."],
    inputs?.generated && (diagnosis === "undecided" || diagnosis === "rounding") &&
      ["These inputs were generated. Give real ones with ", command("--inputs"), "."],
  ].filter(Boolean);
}

/** @param {Run} run */
export function adviceSection(run) {
  const steps = run.diagnosis ? stepsFor(run) : [];
  return steps.length > 0 && section("What to do next",
    h("ul", "card list advice", steps.map((step) => h("li", {}, step))));
}
