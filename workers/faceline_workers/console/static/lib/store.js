// State that outlives a component.

import { useLayoutEffect, useReducer } from "./preact.js";

export class Store {
  #listeners = new Set();

  constructor(value) {
    this.value = value;
  }

  set(value) {
    this.value = value;
    this.notify();
  }

  notify() {
    for (const listener of [...this.#listeners]) listener();
  }

  /** Returns the function that unsubscribes. */
  subscribe(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

/** Return `store.value`, and render the component again whenever the store notifies. */
export function useStore(store) {
  const [, rerender] = useReducer((renderCount) => renderCount + 1, 0);
  useLayoutEffect(() => store.subscribe(rerender), [store]);
  return store.value;
}

/** Incremented when server data may have changed, so that whatever is on screen reloads. */
export const dataRevision = new Store(0);
export const invalidateData = () => dataRevision.set(dataRevision.value + 1);
