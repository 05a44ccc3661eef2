// The form that starts a run.
import { apiJson } from "./api.js";
import { byteSize, chooser, fill, h, labelled, percent, problem } from "./dom.js";
import { go, linkTo } from "./shell.js";

/** For each kind of run: its files, of which those with a ! are needed, and its other fields.
 * @type {Record<string, {label: string, files: string[], fields: string[]}>} */
const KINDS = {
  compare: { label: "Compare two models", files: ["baseline!", "candidate!", "inputs"],
    fields: ["mode", "require", "atol", "rtol", "samples", "batch", "generate"] },
  fix: { label: "Fix a model", files: ["baseline!", "candidate!", "inputs"], fields: ["require", "batch"] },
  check: { label: "Check a model against tensors", files: ["model!", "inputs", "expected", "references"],
    fields: ["atol", "rtol"] },
  trace: { label: "Trace a model", files: ["model!", "inputs"], fields: [] },
  einsum: { label: "Benchmark an einsum", files: [], fields: ["equation", "shape"] },
};

/** @type {Record<string, string>} */
const HINTS = {
  baseline: "The ONNX model that is right", candidate: "The ONNX model to judge", model: "An ONNX model",
  inputs: "Optional: .npz, .pb, .json…", expected: "The outputs that it should give",
  references: "Tensors from another runtime", rtol: "1e-3", require: "no-fault top1=0.99",
  equation: "abc,cd->abd", shape: "30",
};

/** @param {string} text @param {number} [share] */
export function progressBar(text, share) {
  return h("label", { class: "progress", role: "status" }, text, share != null && ` · ${percent(share.toFixed(2))}`,
    h("progress", { value: share }));
}

/** The input covers the zone, so that the browser handles clicks and keys.
 * @param {string} file */
function dropZone(file) {
  const name = file.replace("!", ""), required = name !== file;
  const chosen = h("span", "muted", HINTS[name]);
  const input = h("input", {
    type: "file", name, required, multiple: !required, "aria-label": name,
    change() {
      const files = [...input.files ?? []];
      zone.classList.toggle("filled", files.length > 0);
      fill(chosen, files.map((one) => `${one.name} (${byteSize(one.size)})`).join(", ") || HINTS[name]);
    },
  });
  const zone = h("label", "drop", h("b", {}, name), chosen, input);
  return zone;
}

/** One file goes where it is dropped. Of several, models fill the models' zones in order and the rest are inputs.
 * @param {DragEvent} event @param {HTMLElement} zones */
function takeDrop(event, zones) {
  event.preventDefault();
  const files = [...event.dataTransfer?.files ?? []], inputs = [...zones.querySelectorAll("input")];
  const aimed = inputs.find((input) => input === event.target && (input.multiple || files.length === 1));
  const free = inputs.filter((input) => input.required && (files.length > 1 || !input.value));
  /** @type {Map<HTMLInputElement, DataTransfer>} */
  const shares = new Map();
  for (const file of files) {
    const input = aimed ?? (/\.onnx$/i.test(file.name) ? free.shift() : inputs.find((one) => one.multiple));
    if (input) shares.set(input, shares.get(input) ?? new DataTransfer()).get(input)?.items.add(file);
  }
  for (const [input, share] of shares) {
    input.files = share.files;
    input.dispatchEvent(new Event("change"));
  }
}

/** @returns {View} */
export function uploadView() {
  const zones = h("div", "drops"), fields = h("div", "toolbar"), status = h("div");
  const start = h("button", "primary", "Start the run");
  const kind = chooser({ name: "kind", change: showKind },
    Object.fromEntries(Object.entries(KINDS).map(([name, { label }]) => [name, label])));

  function showKind() {
    fill(zones, KINDS[kind.value].files.map(dropZone));
    const names = [...KINDS[kind.value].fields, "project", "branch", "commit"];
    fill(fields, names.map((name) => labelled(name, name === "mode"
      ? chooser({ name }, { execute: "Run both", nodes: "Nodes only" })
      : h("input", { name, placeholder: HINTS[name], size: name === "equation" || name === "require" ? 24 : 11 }))));
  }

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    const body = new FormData();
    for (const [name, given] of new FormData(form))
      for (const value of name === "require" ? String(given).split(/\s+/) : [given])
        if (value instanceof File ? value.name : value) body.append(name, value);
    /** @param {number} share */
    const sent = (share) => fill(status, progressBar("Uploading", share));
    start.disabled = true;
    try {
      const run = await apiJson("v1/runs", {}, { method: "POST", body, sent });
      if (form.isConnected) go(linkTo(`/runs/${run.id}`));
    } catch (error) {
      fill(status, problem(error));
    }
    start.disabled = false;
  }

  const form = h("form", {
    class: "page upload", submit,
    dragover: (/** @type {Event} */ event) => event.preventDefault(),
    drop: (/** @type {DragEvent} */ event) => takeDrop(event, zones),
  }, h("h1", {}, "New run"), h("div", "toolbar", labelled("kind", kind)), zones, fields,
  h("div", "actions", start), status);
  showKind();
  document.title = "New run · Lockstep";
  return { element: form };
}
