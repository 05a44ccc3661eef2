// Requests to the server, with the token that it may ask for.
import { h, labelled } from "./dom.js";
import { stored } from "./shell.js";

let token = stored("token");

/** @type {Promise<void> | null} requests that are refused together share one question */
let asking = null;

/** @param {string} reason @returns {Promise<void>} */
function askForToken(reason) {
  return (asking ??= new Promise((resolve, reject) => {
    const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
    const dialog = h("dialog", {
      class: "card", "aria-label": "Token",
      close() {
        dialog.remove();
        asking = null;
        if (!dialog.returnValue) return reject(new Error(reason));
        token = stored("token", input.value.trim());
        resolve();
      },
    }, h("form", { method: "dialog", class: "stack" }, h("h2", {}, "This server needs a token"),
      token ? h("p", "notice bad", reason)
        : h("p", "muted", "Its operator makes one with ", h("code", {}, "lockstep token"),
          ". This browser will keep it."),
      labelled("Token", input),
      h("div", "actions", h("button", { class: "primary", value: "use" }, "Continue"),
        h("button", { type: "button", click: () => dialog.close() }, "Cancel"))));
    document.body.appendChild(dialog).showModal();
  }));
}

/** @typedef {{method?: string, body?: FormData, sent?: (share: number) => void}} Sending */

/** XMLHttpRequest, because fetch cannot tell of an upload's progress.
 * @param {string} path @param {Sending} sending @returns {Promise<XMLHttpRequest>} */
function send(path, { method = "GET", body, sent }) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, path);
    request.responseType = "blob";
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    if (sent) request.upload.onprogress = ({ loaded, total }) => sent(loaded / total);
    request.onload = () => resolve(request);
    request.onerror = () => reject(new Error(body
      ? "The upload broke off. The server may be down, or the files may be over its limit."
      : "The server cannot be reached."));
    request.send(body);
  });
}

/** Paths are relative, so that a proxy may serve the viewer under a prefix.
 * @param {string} path @param {Sending} [sending] @returns {Promise<Blob>} */
export async function apiBlob(path, sending = {}) {
  // Asking first spares an upload that would be refused.
  if (sending.body && !token && (await apiJson("healthz")).tokens) await askForToken("This server needs a token.");
  for (;;) {
    const { status, response } = await send(path, sending);
    if (status < 400) return response;
    const detail = await response.text().then(JSON.parse).then((/** @type {any} */ body) => body.detail, () => null);
    const reason = detail ? detail[0].toUpperCase() + detail.slice(1) : `The server answered with status ${status}.`;
    if (status !== 401 && !(status === 403 && token)) throw new Error(reason);
    await askForToken(reason);
  }
}

/** @param {string} path @param {Record<string, string>} [query] @param {Sending} [sending] @returns {Promise<any>} */
export async function apiJson(path, query = {}, sending) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return JSON.parse(await (await apiBlob(`${path}?${given}`, sending)).text());
}

/** A plain link could not carry the token.
 * @param {string} path @param {string} file */
export async function apiDownload(path, file) {
  const href = URL.createObjectURL(await apiBlob(path));
  h("a", { href, download: file }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
