// The entry of the viewer that the server serves.
import { apiBlob, apiDownload, apiJson } from "./api.js";
import { action, fill, h, loading, problem } from "./dom.js";
import { inspector } from "./heat.js";
import { historyView } from "./history.js";
import { runView, verdictBanner } from "./run.js";
import { startShell } from "./shell.js";
import { progressBar, uploadView } from "./upload.js";

/** @param {string} path the run's @returns {Source} */
function apiSource(path) {
  return {
    rows: (query) => apiJson(`${path}/rows`, query),
    server: {
      download: (part, file) => apiDownload(`${path}/${part}`, file),
      changes: (since) => apiJson(`${path}/changes`, { since }),
      inspect: (row) => inspector(row, (side) => apiBlob(`${path}/rows/${row.index}/tensor?side=${side}`)),
    },
  };
}

/** Shows a run's progress until it ends, and then the run.
 * @param {string} id @returns {View} */
function storedRunView(id) {
  const path = `v1/runs/${id}`, source = apiSource(path);
  const element = h("div"), banner = h("div"), progress = h("div");
  const waiting = h("div", "page", banner, progress,
    h("div", "actions", action("Cancel the run", () => apiJson(`${path}/cancel`, {}, { method: "POST" }))));
  let query = new URLSearchParams();
  /** @type {View | undefined} */
  let view;

  async function load() {
    fill(element, loading());
    try {
      /** @type {Run} */
      let run = await apiJson(path);
      while (element.isConnected && (run.state === "queued" || run.state === "running")) {
        fill(banner, verdictBanner(run, source));
        fill(progress, progressBar(run.progress?.phase ?? "Waiting for a worker", run.progress?.share));
        if (!waiting.isConnected) fill(element, waiting);
        run = await apiJson(path, { wait: "0.5" });
      }
      if (!element.isConnected) return;
      view = runView(run, source);
      fill(element, view.element);
      view.follow?.(query);
    } catch (error) {
      fill(element, problem(error, load));
    }
  }

  load();
  return {
    element,
    follow(next) {
      query = next;
      view?.follow?.(query);
    },
    key: (event) => view?.key?.(event),
  };
}

startShell((path) => {
  const id = /^\/runs\/(\w+)$/.exec(path)?.[1];
  return id ? storedRunView(id) : path === "/new" ? uploadView() : historyView();
});
