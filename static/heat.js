// A row's heat map and worst elements, from its two tensors. With one tensor, its magnitudes.
import { action, chooser, figure, fill, h, labelled, table } from "./dom.js";
import { applyLayout, parseNpy, stridesOf, walk } from "./npy.js";

const MOST_CELLS = 384, WORST_COUNT = 8;
const RAMP = [[18, 12, 48], [96, 28, 122], [190, 58, 94], [246, 134, 42], [252, 244, 170]];
const NOT_FINITE = [0, 220, 230];

/** @param {number} share from 0 to 1 */
function heatColour(share) {
  const at = share * (RAMP.length - 1), low = Math.min(Math.floor(at), RAMP.length - 2);
  return RAMP[low].map((channel, i) => channel + (RAMP[low + 1][i] - channel) * (at - low));
}

/** NaN on one side alone is infinitely far.
 * @param {number} a @param {number} b */
function gap(a, b) {
  if (a === b || (Number.isNaN(a) && Number.isNaN(b))) return 0;
  return Number.isNaN(a - b) ? Infinity : Math.abs(a - b);
}

/** The places of the largest values above zero, largest first.
 * @param {Float64Array} sizes */
function largestPlaces(sizes) {
  /** @type {number[]} */
  let places = [];
  let floor = 0;
  sizes.forEach((size, i) => {
    if (size <= floor) return;
    places = [...places, i].sort((a, b) => sizes[b] - sizes[a] || a - b).slice(0, WORST_COUNT);
    if (places.length === WORST_COUNT) floor = sizes[places[WORST_COUNT - 1]];
  });
  return places;
}

/**
 * For each cell of the picture, the place of the largest element that falls in it.
 * @param {Float64Array} sizes @param {number[]} shape @param {number[]} axes down and across; -1 for none
 * @param {(number | null)[]} slice an index for each other axis, or null for the largest along it
 */
function poolCells(sizes, shape, axes, slice) {
  const strides = stridesOf(shape);
  const [height, width] = axes.map((axis) => Math.min(shape[axis] ?? 1, MOST_CELLS));
  const cells = new Int32Array(height * width).fill(-1);
  const fixed = slice.map((index, axis) => (axes.includes(axis) ? null : index));
  const start = fixed.reduce((/** @type {number} */ sum, index, axis) => sum + (index ?? 0) * strides[axis], 0);
  /** @param {number} place @param {number} axis @param {number} count */
  const cellOf = (place, axis, count) =>
    (axis < 0 ? 0 : Math.floor(((Math.floor(place / strides[axis]) % shape[axis]) * count) / shape[axis]));
  walk(shape.map((dim, axis) => (fixed[axis] == null ? dim : 1)), strides, (_, offset) => {
    const place = start + offset, cell = cellOf(place, axes[0], height) * width + cellOf(place, axes[1], width);
    if (cells[cell] < 0 || sizes[place] > sizes[cells[cell]]) cells[cell] = place;
  });
  return { cells, height, width };
}

/** @param {Float64Array} sizes @param {number[]} shape @param {(place: number) => string} describe */
function heatMap(sizes, shape, describe) {
  const long = shape.flatMap((dim, axis) => (dim > 1 ? [axis] : []));
  const labels = Object.fromEntries(long.map((axis) => [axis, `axis ${axis} (${shape[axis]})`]));
  const pickers = [2, 1].map((back) => {
    const picker = chooser({}, labels);
    picker.value = String(long[long.length - back]);
    return picker;
  });
  const indices = shape.map((dim) => h("input", { type: "number", min: 0, max: dim - 1, placeholder: "all" }));
  const slicers = indices.map((input, axis) => labelled(`Index on axis ${axis}`, input));
  const canvas = h("canvas", { role: "img", "aria-label": "Heat map" });
  const scale = h("div", "scale"), readout = h("p", "muted readout");

  function draw() {
    const axes = pickers.map(({ value }) => Number(value || -1));
    if (axes[0] === axes[1]) axes[0] = -1;
    slicers.forEach((slicer, axis) => (slicer.hidden = axes.includes(axis) || shape[axis] < 2));
    const slice = indices.map((input) => (input.value && input.validity.valid ? Number(input.value) : null));
    const { cells, height, width } = poolCells(sizes, shape, axes, slice);
    const top = cells.reduce((most, place) => (sizes[place] < Infinity ? Math.max(most, sizes[place]) : most), 0);
    const image = new ImageData(width, height);
    cells.forEach((place, cell) =>
      image.data.set([...(sizes[place] < Infinity ? heatColour(sizes[place] / (top || 1)) : NOT_FINITE), 255],
        cell * 4));
    Object.assign(canvas, { width, height }).getContext("2d")?.putImageData(image, 0, 0);
    canvas.style.height = `${Math.min(Math.max(height * 12, 32), 240)}px`;
    canvas.onmousemove = ({ offsetX, offsetY }) => {
      const x = Math.floor((offsetX * width) / canvas.clientWidth),
        y = Math.floor((offsetY * height) / canvas.clientHeight);
      if (y * width + x in cells) fill(readout, describe(cells[y * width + x]));
    };
    const ramp = `linear-gradient(to right, ${RAMP.map((colour) => `rgb(${colour})`)})`;
    fill(scale, "0", h("i", { style: { background: ramp } }), figure(top),
      cells.some((place) => sizes[place] === Infinity) && " · cyan is not finite");
    fill(readout, "A cell shows the largest of the elements behind it.");
  }

  draw();
  return [long.length > 1 && h("div", { class: "toolbar", input: draw },
    labelled("Down", pickers[0]), labelled("Across", pickers[1]), slicers), canvas, scale, readout];
}

/** @param {Tensor[]} tensors the baseline's and the candidate's, or just one @param {Layout | null} layout */
function inspection(tensors, layout) {
  const { shape, values } = tensors[tensors.length - 1], paired = tensors.length > 1;
  if (tensors[0].values.length !== values.length) throw new Error("The two tensors differ in size.");
  if (!values.length) throw new Error("The tensor is empty.");
  const expected = paired && layout ? applyLayout(tensors[0].values, layout) : tensors[0].values;
  const sizes = new Float64Array(values.length).map((_, i) => gap(paired ? expected[i] : 0, values[i]));
  const strides = stridesOf(shape), worst = largestPlaces(sizes);
  /** @param {number} place */
  const indexOf = (place) => `[${shape.map((dim, axis) => Math.floor(place / strides[axis]) % dim)}]`;
  /** @param {number} place */
  const valuesAt = (place) => (paired ? [expected, values] : [values]).map((one) => Number(one[place].toPrecision(7)));
  return [
    h("h4", {}, paired ? "Heat map of the difference" : "Heat map of the magnitudes"),
    heatMap(sizes, shape, (place) => `${indexOf(place)} ${valuesAt(place).join(" → ")}`),
    worst.length > 0 && [h("h4", {}, paired ? "Worst elements" : "Largest elements"),
      table(paired ? ["Index", "#Baseline", "#Candidate", "#Gap"] : ["Index", "#Value"], worst.map((place) =>
        [indexOf(place), ...valuesAt(place), ...(paired ? [figure(sizes[place])] : [])]))],
  ];
}

/** A button, since the server has to run the models again.
 * @param {Row} row
 * @param {(role: Role) => Promise<Blob>} download */
export function inspector(row, download) {
  const roles = /** @type {Role[]} */ (["baseline", "candidate"]).filter((role) => row[role]);
  const box = h("div", "stack heat", action("Show heat map", async () => {
    const tensors = await Promise.all(roles.map(async (role) => parseNpy(await (await download(role)).arrayBuffer())));
    fill(box, inspection(tensors, row.layout));
  }));
  return box;
}
