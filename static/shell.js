// The page around a view: the address, the theme and the keys. An address is #/PATH?QUERY.
import { fill } from "./dom.js";

function address() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/s);
  return { path, query: new URLSearchParams(query) };
}

/** @param {string} path @param {Record<string, string | number | null | undefined>} [query] */
export function linkTo(path, query = {}) {
  const given = Object.entries(query).flatMap(([key, value]) =>
    (value == null || value === "" ? [] : [[key, `${value}`]]));
  return `#${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

/** @param {Record<string, string | number | null | undefined>} query */
export const linkHere = (query) => linkTo(address().path, query);

let followAddress = () => {};

/** Follows a link even if it is the address already.
 * @param {string} link */
export function go(link) {
  if (location.hash === link) followAddress();
  else location.hash = link;
}

/** Reads or writes the browser's storage, which a sandboxed page may not have.
 * @param {string} key @param {string} [value] */
export function stored(key, value) {
  try {
    if (value != null) localStorage.setItem(`lockstep-${key}`, value);
    return localStorage.getItem(`lockstep-${key}`);
  } catch {
    return value ?? null;
  }
}

function startTheme() {
  const theme = document.documentElement.dataset;
  const preferred = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => (theme.theme = stored("theme") ?? (preferred.matches ? "dark" : "light"));
  preferred.addEventListener("change", apply);
  apply();
  document.getElementById("theme")?.addEventListener("click", () => {
    theme.theme = stored("theme", theme.theme === "dark" ? "light" : "dark") ?? "light";
  });
}

/** @param {(path: string) => View} viewOf */
export function startShell(viewOf) {
  const main = /** @type {HTMLElement} */ (document.querySelector("main"));
  /** @type {{path: string, view: View} | undefined} */
  let current;
  followAddress = () => {
    const { path, query } = address();
    if (current?.path !== path) {
      current = { path, view: viewOf(path) };
      fill(main, current.view.element);
      scrollTo(0, 0);
    }
    current.view.follow?.(query);
  };
  addEventListener("hashchange", followAddress);
  addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("a")?.getAttribute("href") === location.hash) followAddress();
  });
  addEventListener("keydown", (event) => {
    const typing = event.target instanceof Element && event.target.closest("input, select, dialog");
    if (!typing && !event.ctrlKey && !event.metaKey && !event.altKey) current?.view.key?.(event);
  });
  startTheme();
  followAddress();
}
