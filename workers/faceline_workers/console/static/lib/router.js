// The location: `#/page/id?query`. Filters and the open photo are in the query, so that links and Back work.

import { Store } from "./store.js";

function parseLocation() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [page, id] = path.split("/");
  return { page, id, query: new URLSearchParams(query) };
}

export const route = new Store(parseLocation());
addEventListener("hashchange", () => route.set(parseLocation()));

/** Append `parameters` to `path`. Arrays repeat their name; null, false and "" are omitted. */
export function appendQuery(path, parameters = {}) {
  const pairs = Object.entries(parameters)
    .flatMap(([name, value]) => [value].flat().map((item) => [name, item]))
    .filter(([, value]) => value != null && value !== false && value !== "");
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

/** The current location, with the query parameters in `changes` replaced. */
export function getHref(changes) {
  const { query } = route.value;
  const parameters = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  return appendQuery(location.hash.split("?")[0] || "#/", { ...parameters, ...changes });
}

export function navigate(href, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href);
  route.set(parseLocation());
}

export const updateQuery = (changes, options) => navigate(getHref(changes), options);
