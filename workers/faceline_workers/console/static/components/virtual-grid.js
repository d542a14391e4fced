// A grid that renders only the rows near the viewport, so that its DOM size is constant.

import { html, useLayoutEffect, useRef, useState } from "../lib/preact.js";
import { useStore } from "../lib/store.js";
import { LoadError, Spinner } from "./widgets.js";

const OVERSCAN_ROW_COUNT = 2;
const PREFETCH_ROW_COUNT = 6;

function measureLayout(element, { minTileWidth, captionHeight, gap }) {
  const minColumnCount = captionHeight ? 2 : 3; // On a phone, a caption needs the wider tile.
  const { width, top } = element.getBoundingClientRect();
  const columnCount = Math.max(Math.floor((width + gap) / (minTileWidth + gap)), minColumnCount);
  const rowHeight = (width + gap) / columnCount + captionHeight;
  const startRow = Math.max(Math.floor(-top / rowHeight) - OVERSCAN_ROW_COUNT, 0);
  const endRow = Math.max(Math.ceil((innerHeight - top) / rowHeight) + OVERSCAN_ROW_COUNT, 1);
  return { columnCount, rowHeight, startRow, endRow };
}

/** Move the focus among the tiles of a grid with the arrow keys, keeping to the same control of each tile. */
export function moveGridFocus(event) {
  const grid = event.currentTarget;
  const columnCount = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const offset = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[event.key];
  if (!offset || event.altKey) return;
  event.preventDefault();
  const tiles = [...grid.children];
  const tileIndex = tiles.findIndex((tile) => tile.contains(event.target));
  const listControls = (tile) => [...(tile?.querySelectorAll("a, button") ?? [])];
  listControls(tiles[tileIndex + offset])[listControls(tiles[tileIndex]).indexOf(event.target)]?.focus();
}

/** Square tiles for a PagedList. While `isPaused`, another component decides which items the list holds. */
export function VirtualGrid({ list, label, getId, renderTile, isPaused, minTileWidth, captionHeight = 0, gap = 6 }) {
  const ref = useRef();
  const [layout, setLayout] = useState({ columnCount: 1, rowHeight: 0, startRow: 0, endRow: 0 });
  const { columnCount, rowHeight, startRow, endRow } = layout;
  useStore(list);

  useLayoutEffect(() => {
    function update() {
      const measured = measureLayout(ref.current, { minTileWidth, captionHeight, gap });
      setLayout((previous) => (JSON.stringify(previous) === JSON.stringify(measured) ? previous : measured));
    }
    const controller = new AbortController();
    for (const type of ["scroll", "resize"]) addEventListener(type, update, { signal: controller.signal });
    update();
    return () => controller.abort();
  }, [list]);

  const [startIndex, endIndex] = [startRow * columnCount, endRow * columnCount];
  useLayoutEffect(() => {
    if (!isPaused) list.setRange(startIndex, endIndex + PREFETCH_ROW_COUNT * columnCount);
  }, [list, startIndex, endIndex, isPaused]);

  const tiles = [];
  for (let index = startIndex; index < Math.min(endIndex, list.length); index++) {
    const item = list.getItem(index);
    tiles.push(html`<li key=${item ? getId(item) : index}>${item && renderTile(item, index)}</li>`);
  }
  const gridStyle = {
    gridTemplateColumns: `repeat(${columnCount}, minmax(0, 1fr))`,
    gridAutoRows: `${rowHeight - gap}px`,
    gap: `${gap}px`,
    top: `${startRow * rowHeight}px`,
  };
  return html`
    <div class="virtual-grid" ref=${ref} style=${{ height: `${Math.ceil(list.length / columnCount) * rowHeight}px` }}>
      <ul aria-label=${label} style=${gridStyle} onKeyDown=${moveGridFocus}>${tiles}</ul>
    </div>
    ${
      list.error
        ? html`<${LoadError} error=${list.error} onRetry=${() => list.refresh()} />`
        : !list.isComplete && html`<${Spinner} />`
    }
  `;
}
