// A cursor-paged list of any length in bounded memory: far pages are evicted, and reloaded by their cursors.

import { useLayoutEffect, useMemo, useState } from "./preact.js";
import { Store, dataRevision, useStore } from "./store.js";

const RETAINED_PAGE_DISTANCE = 2;

export class PagedList extends Store {
  /** Each page is `{ cursor, start, length, next, items }`; `items` is null once evicted. */
  #pages = [];
  #loadPage;
  #range = [0, 1];
  #isLoading = false;
  #revision = 0;
  error = null;

  /** `loadPage(cursor)` resolves to `{ items, next }`, where `next` is null on the last page. */
  constructor(loadPage) {
    super();
    this.#loadPage = loadPage;
  }

  /** The number of items discovered so far. */
  get length() {
    const lastPage = this.#pages.at(-1);
    return lastPage ? lastPage.start + lastPage.length : 0;
  }

  get isComplete() {
    return this.#pages.length > 0 && !this.#pages.at(-1).next;
  }

  get isEmpty() {
    return this.isComplete && !this.length;
  }

  /** Undefined while the item's page is not in memory. */
  getItem(index) {
    const page = this.#pages.findLast(({ start }) => start <= index);
    return page?.items?.[index - page.start];
  }

  findIndex(predicate) {
    const page = this.#pages.find(({ items }) => items?.some(predicate));
    return page ? page.start + page.items.findIndex(predicate) : -1;
  }

  /** Load the items from `start` up to `end`, and evict the pages far from them. */
  setRange(start, end) {
    this.#range = [start, end];
    this.#synchronize();
  }

  /** Reload the pages in range. Their items stay on screen until replaced. */
  refresh() {
    this.#revision += 1;
    this.error = null;
    this.#synchronize();
  }

  /** The items from `start` up to `end`, reading evicted pages without retaining them. */
  async readItems(start, end) {
    const items = [];
    for (const page of this.#pages.filter((page) => overlaps(page, start, end))) {
      const pageItems = page.items ?? (await this.#loadPage(page.cursor)).items;
      items.push(...pageItems.slice(Math.max(start - page.start, 0), end - page.start));
    }
    return items;
  }

  async #synchronize() {
    if (this.#isLoading || this.error) return;
    this.#isLoading = true;
    try {
      for (let pageIndex; (pageIndex = this.#findPageToLoad()) >= 0; this.notify()) await this.#load(pageIndex);
    } catch (error) {
      this.error = error;
      this.notify();
    }
    this.#isLoading = false;
  }

  #findPageToLoad() {
    const [start, end] = this.#range;
    const pages = this.#pages;
    const isStale = (page) => !page.items || page.revision !== this.#revision;
    const isInRange = (page) => overlaps(page, start, end) || (page === pages.at(-1) && end >= page.start);
    const staleIndex = pages.findIndex((page) => isInRange(page) && isStale(page));
    if (staleIndex >= 0) return staleIndex;
    return !this.isComplete && end > this.length ? pages.length : -1;
  }

  async #load(pageIndex) {
    const pages = this.#pages;
    const [revision, cursor] = [this.#revision, pages[pageIndex - 1]?.next];
    const start = pages[pageIndex]?.start ?? this.length;
    const { items, next } = await this.#loadPage(cursor);
    const page = { cursor, start, length: items.length, next, items, revision };
    // If items were added or removed, the later pages no longer follow on from this one.
    if (pages[pageIndex]?.next !== next || pages[pageIndex]?.length !== page.length) pages.length = pageIndex;
    pages[pageIndex] = page;
    for (const [index, other] of pages.entries()) {
      if (Math.abs(index - pageIndex) > RETAINED_PAGE_DISTANCE && !overlaps(other, ...this.#range)) other.items = null;
    }
  }
}

const overlaps = (page, start, end) => page.start < end && page.start + page.length > start;

/** A PagedList that restarts when `dependencies` change, and refreshes when server data does. */
export function usePagedList(loadPage, dependencies) {
  const list = useMemo(() => new PagedList(loadPage), [JSON.stringify(dependencies)]);
  useStore(list);
  useLayoutEffect(() => {
    list.refresh();
    return dataRevision.subscribe(() => list.refresh());
  }, [list]);
  return list;
}

/** The selected ids of `list`. A click with Shift extends the selection from the previous click. */
export function useSelection(list, getId) {
  const [state, setState] = useState({});
  const { ids, anchorIndex } = state.list === list ? state : { ids: new Set() };

  async function toggle(index, { shiftKey }) {
    const isSelecting = !ids.has(getId(list.getItem(index)));
    const otherIndex = shiftKey && ids.size ? anchorIndex : index;
    const items = await list.readItems(Math.min(index, otherIndex), Math.max(index, otherIndex) + 1);
    setState((previous) => {
      const updatedIds = new Set(previous.list === list ? previous.ids : []);
      for (const item of items) updatedIds[isSelecting ? "add" : "delete"](getId(item));
      return { list, ids: updatedIds, anchorIndex: index };
    });
  }
  return { ids, toggle, clear: () => setState({}) };
}
