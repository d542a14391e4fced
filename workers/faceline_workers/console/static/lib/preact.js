// Preact with htm templates. An interpolated string becomes a text node or an attribute value, never markup.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { render } from "../vendor/preact.js";
export { useEffect, useId, useLayoutEffect, useMemo, useReducer, useRef, useState } from "../vendor/hooks.js";
export const html = htm.bind(h);
export const joinClasses = (...names) => names.filter(Boolean).join(" ");
