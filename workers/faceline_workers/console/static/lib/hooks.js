// Hooks for loading data, running actions and handling keys.

import { useEffect, useLayoutEffect, useRef, useState } from "./preact.js";
import { dataRevision, useStore } from "./store.js";

const IS_MAC = navigator.platform.startsWith("Mac");
/** Makes a shortcut work inside a text field. On a Mac, Option types accents, so Control is used. */
export const SHORTCUT_MODIFIER = IS_MAC ? "Ctrl" : "Alt";

/**
 * Call `load(signal)` now, when `dependencies` or server data change, and every `pollMilliseconds`.
 * Returns `{ data, error, reload }`. `data` is never from earlier dependencies, unless `keepPrevious` is set.
 */
export function useResource(load, dependencies, { pollMilliseconds, keepPrevious = false } = {}) {
  const key = JSON.stringify(dependencies);
  const revision = useStore(dataRevision);
  const [state, setState] = useState({ key });
  const [attemptCount, setAttemptCount] = useState(0);

  useLayoutEffect(() => {
    const controller = new AbortController();
    let timer;
    async function update(isPoll) {
      if (!(isPoll && document.hidden)) {
        const result = await load(controller.signal).then(
          (data) => ({ data }),
          (error) => ({ error }),
        );
        if (controller.signal.aborted) return;
        setState((previous) => ({ key, data: previous.key === key ? previous.data : undefined, ...result }));
      }
      if (pollMilliseconds) timer = setTimeout(update, pollMilliseconds, true);
    }
    update(false);
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [key, revision, attemptCount, pollMilliseconds]);

  const { data, error } = state.key === key || keepPrevious ? state : {};
  return { data, error, reload: () => setAttemptCount(attemptCount + 1) };
}

/** Wrap the async `action` so that it runs once at a time. Returns `{ run, isRunning, error }`. */
export function useAction(action) {
  const [state, setState] = useState({ isRunning: false });
  const lock = useRef(false);
  async function run(...values) {
    if (lock.current) return;
    lock.current = true;
    setState({ isRunning: true });
    let error;
    try {
      await action(...values);
    } catch (caught) {
      error = caught;
    }
    lock.current = false;
    setState({ isRunning: false, error });
  }
  return { run, ...state };
}

/**
 * Bind `handlers`, keyed by lowercase `event.key`, while `scopeRef`'s element is not behind a dialog.
 * Inside a text field they need SHORTCUT_MODIFIER. Only arrow keys repeat when held.
 */
export function useShortcuts(scopeRef, handlers) {
  const latestHandlers = useRef();
  latestHandlers.current = handlers;
  useLayoutEffect(() => {
    function onKeyDown(event) {
      const topDialog = [...document.querySelectorAll("dialog[open]")].at(-1) ?? null;
      if (event.defaultPrevented || !scopeRef.current || scopeRef.current.closest("dialog") !== topDialog) return;
      const [hasModifier, hasOtherModifier] = IS_MAC ? [event.ctrlKey, event.altKey] : [event.altKey, event.ctrlKey];
      const key = event.key?.toLowerCase();
      if (!key || hasOtherModifier || event.metaKey || (event.repeat && !key.startsWith("arrow"))) return;
      const isTyping = event.target.matches("input:not([type=checkbox]), select");
      if (hasModifier ? key.length > 1 : isTyping) return;
      const handler = latestHandlers.current[key];
      if (!handler) return;
      event.preventDefault();
      handler(event);
    }
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
}

export function usePageTitle(title) {
  useEffect(() => {
    if (title) document.title = `${title} · Faceline`;
  }, [title]);
}
