// Which lines a list of rows has, and the rows behind them, fetched as they come into view.

/** A line is a row's index, or a fold of agreeing rows.
 * @typedef {number | {from: number, to: number}} Line */

const PAGE_ROWS = 100, CONTEXT_ROWS = 2, LEAST_FOLD = 4, MOST_REQUESTS = 4;

/** A character for each row, from the report's run lengths.
 * @param {Run} run */
export function marksOf(run) {
  const marks = (run.marks ?? "").replace(/(\d+)(\D)/g, (_, count, mark) => mark.repeat(count));
  return marks.padEnd(run.row_count ?? 0, "?");
}

/** @param {string} marks @param {Set<number>} pinned rows that stay in sight @returns {Line[]} */
function foldAgreeing(marks, pinned) {
  /** @type {Line[]} */
  const lines = [];
  for (let start = 0; start < marks.length; start++) {
    let end = start;
    while (marks[end] === "=" && !pinned.has(end)) end++;
    const from = start && start + CONTEXT_ROWS, to = end - CONTEXT_ROWS;
    if (to - from >= LEAST_FOLD) {
      while (start < from) lines.push(start++);
      lines.push({ from, to });
      start = to;
    }
    while (start < end) lines.push(start++);
    if (end < marks.length) lines.push(end);
  }
  return lines;
}

export class Listing {
  /** @param {Source} source @param {string} marks @param {() => void} changed */
  constructor(source, marks, changed) {
    this.source = source;
    this.marks = marks;
    this.changed = changed;
    /** @type {Map<number, Row>} */
    this.rows = new Map();
    /** @type {Map<number, Promise<void>>} */
    this.pending = new Map();
    /** @type {Line[]} */
    this.lines = [];
    /** The server's filter, whose matches come a page at a time.
     * @type {{query: Record<string, string>, more: boolean, busy: boolean} | null} */
    this.search = null;
    /** @type {unknown} */
    this.error = null;
  }

  /** @param {Set<number> | null} pinned null folds nothing */
  showAll(pinned) {
    this.search = null;
    this.lines = pinned ? foldAgreeing(this.marks, pinned) : [...Array(this.marks.length).keys()];
  }

  /** @param {Record<string, string>} query */
  showMatching(query) {
    this.search = { query, more: true, busy: false };
    this.lines = [];
  }

  /** @param {number} position of a fold */
  unfold(position) {
    const fold = this.lines[position];
    if (typeof fold === "number") return;
    const rows = Array.from({ length: fold.to - fold.from }, (_, i) => fold.from + i);
    this.lines = [...this.lines.slice(0, position), ...rows, ...this.lines.slice(position + 1)];
  }

  /** @param {Record<string, string>} query */
  async fetchPage(query) {
    try {
      const page = await this.source.rows({ ...query, limit: String(PAGE_ROWS) });
      for (const row of page.rows) this.rows.set(row.index, row);
      return page;
    } catch (error) {
      this.error = error;
      return null;
    }
  }

  /** Starts to fetch the page that holds a row. Few are asked for at once, so that a fast scroll
   * does not queue pages that it has passed.
   * @param {number} index */
  want(index) {
    const from = index - (index % PAGE_ROWS);
    if (this.rows.has(index) || this.pending.has(from) || this.pending.size >= MOST_REQUESTS || this.error) return;
    this.pending.set(from, this.fetchPage({ from: String(from) }).then(() => {
      this.pending.delete(from);
      if (!this.rows.has(index)) this.error ??= new Error(`Row ${index} is missing from the run.`);
      this.changed();
    }));
  }

  async wantMore() {
    const { search } = this;
    if (!search?.more || search.busy || this.error) return;
    search.busy = true;
    const page = await this.fetchPage(search.query);
    search.busy = false;
    if (page && search === this.search) {
      this.lines.push(...page.rows.map((row) => row.index));
      search.more = page.next != null;
      search.query = { ...search.query, cursor: page.next ?? "" };
    }
    this.changed();
  }
}
