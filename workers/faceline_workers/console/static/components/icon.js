// Line icons on a 24-pixel grid.

import { html } from "../lib/preact.js";

const PATHS = {
  photos:
    "M6 4h12a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM4 17l5-5 4 4 2.5-2.5L20 18M15 8.5h.01",
  people:
    "M9.5 5a3.25 3.25 0 1 0 .01 0zM3 20c.3-3.6 3-5.5 6.5-5.5S15.7 16.4 16 20M16 5.3a3.2 3.2 0 0 1 0 6M18.5 15c1.5.9 2.4 2.5 2.5 5",
  review:
    "M4 8V6a2 2 0 0 1 2-2h2M16 4h2a2 2 0 0 1 2 2v2M20 16v2a2 2 0 0 1-2 2h-2M8 20H6a2 2 0 0 1-2-2v-2M9.5 10v.5M14.5 10v.5M9 14.5c1.7 1.7 4.3 1.7 6 0",
  activity: "M12 4a8 8 0 1 0 .01 0zM12 8v4.5l3 1.5",
  imports: "M12 15V4M8 8l4-4 4 4M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3",
  download: "M12 4v11M8 11l4 4 4-4M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3",
  settings: "M4 7h9M17 7h3M4 17h3M11 17h9M15 5a2 2 0 1 0 .01 0zM9 15a2 2 0 1 0 .01 0z",
  search: "M11 4.5a6.5 6.5 0 1 0 .01 0zM16 16l4 4",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5.5 12.5l4.5 4.5 8.5-9.5",
  previous: "M14.5 5.5L8 12l6.5 6.5",
  next: "M9.5 5.5L16 12l-6.5 6.5",
  plus: "M12 5v14M5 12h14",
  undo: "M8 5L4 9l4 4M4 9h10.5a5 5 0 0 1 0 10H10",
  expand: "M14 5h5v5M10 19H5v-5M19 5l-5.5 5.5M5 19l5.5-5.5",
  signOut: "M10 4H6a2 2 0 0 0-2 2v12a2 2 0 0 0 2 2h4M16 8l4 4-4 4M20 12H10",
  warning: "M12 4l9 16H3zM12 10.5v4M12 17.2v.01",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
