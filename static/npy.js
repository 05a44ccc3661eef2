// The .npy files that the server writes: little-endian, in C order.

/** @param {number} bits */
function halfValue(bits) {
  const exponent = (bits >> 10) & 31, fraction = bits & 1023, sign = bits >> 15 ? -1 : 1;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

/** @type {Record<string, (data: ArrayBuffer) => ArrayLike<number>>} */
const DECODERS = {
  f2: (data) => Float32Array.from(new Uint16Array(data), halfValue),
  f4: (data) => new Float32Array(data), f8: (data) => new Float64Array(data),
  b1: (data) => new Uint8Array(data), u1: (data) => new Uint8Array(data), i1: (data) => new Int8Array(data),
  u2: (data) => new Uint16Array(data), i2: (data) => new Int16Array(data),
  u4: (data) => new Uint32Array(data), i4: (data) => new Int32Array(data),
  u8: (data) => Float64Array.from(new window.BigUint64Array(data), Number),
  i8: (data) => Float64Array.from(new window.BigInt64Array(data), Number),
};

/** @param {ArrayBuffer} file @returns {Tensor} */
export function parseNpy(file) {
  const view = new DataView(file);
  const start = view.getUint8(6) === 1 ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  const header = new TextDecoder().decode(file.slice(8, start));
  const type = /'descr': *'[<|](\w+)'/.exec(header)?.[1] ?? "";
  if (!DECODERS[type]) throw new Error("Only tensors of real numbers can be drawn.");
  const dims = /'shape': *\((.*?)\)/.exec(header)?.[1].match(/\d+/g) ?? [];
  return { shape: dims.map(Number), values: DECODERS[type](file.slice(start)) };
}

/** @param {number[]} shape */
export const stridesOf = (shape) => shape.map((_, axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1));

/** Visits each index of `shape` in order, with its offset under `strides`.
 * @param {number[]} shape @param {number[]} strides @param {(i: number, offset: number) => void} visit */
export function walk(shape, strides, visit) {
  const count = shape.reduce((a, b) => a * b, 1), at = shape.map(() => 0);
  for (let i = 0, offset = 0; i < count; i++) {
    visit(i, offset);
    for (let axis = shape.length - 1; axis >= 0; axis--) {
      offset += strides[axis];
      if (++at[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      at[axis] = 0;
    }
  }
}

/** The baseline's values in the candidate's order.
 * @param {ArrayLike<number>} values @param {Layout} layout */
export function applyLayout(values, { shape, perm }) {
  const strides = stridesOf(shape), moved = new Float64Array(values.length);
  walk(perm.map((axis) => shape[axis]), perm.map((axis) => strides[axis]), (i, offset) => (moved[i] = values[offset]));
  return moved;
}
