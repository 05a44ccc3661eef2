// A check against reference tensors: which reference is which result.
import { abridged, clipped, counted, figure, section, table } from "./dom.js";

/** @param {Run} run */
export function checkSections({ matches = [] }) {
  return matches.length > 0 && section(counted(matches.length, "pair"), abridged(matches, 10, (shown) =>
    table(["Reference", "Result", "#Largest difference"], shown.map((match) =>
      [clipped(match.ref_name), clipped(match.run_name), figure(match.abs)]))));
}
