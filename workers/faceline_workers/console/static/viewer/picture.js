// One page of a photo with its face boxes, on which a further box can be drawn.

import { html, joinClasses, useState } from "../lib/preact.js";
import { Thumbnail } from "../components/widgets.js";

const MIN_BOX_PIXELS = 8;
/** With more faces than this, names would overlap, so boxes show the numbers of the list beside the photo. */
const MAX_NAMED_BOX_COUNT = 4;
const KEYBOARD_STEP_FRACTION = 0.02;

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

function getBoxStyle(box, { width, height }) {
  const [left, top, boxWidth, boxHeight] = box.map((value, axis) => `${(100 * value) / (axis % 2 ? height : width)}%`);
  return { left, top, width: boxWidth, height: boxHeight };
}

/** Drag to draw a box; or move one with the arrow keys, resize it with Shift, and press Enter. */
function DrawingSurface({ size, onDraw }) {
  const [{ anchor, box }, setDraft] = useState({});

  function getPoint({ clientX, clientY, currentTarget }) {
    const { left, top, width, height } = currentTarget.getBoundingClientRect();
    return [clamp((clientX - left) / width, 0, 1) * size.width, clamp((clientY - top) / height, 0, 1) * size.height];
  }
  function getDraggedBox(event) {
    const [x, y] = getPoint(event);
    return [Math.min(x, anchor[0]), Math.min(y, anchor[1]), Math.abs(x - anchor[0]), Math.abs(y - anchor[1])];
  }
  function onPointerDown(event) {
    event.currentTarget.setPointerCapture(event.pointerId);
    setDraft({ anchor: getPoint(event) });
  }
  function finish(finalBox) {
    const isLargeEnough = Math.min(finalBox[2], finalBox[3]) >= MIN_BOX_PIXELS;
    setDraft(isLargeEnough ? { box: finalBox } : {});
    if (isLargeEnough) onDraw(finalBox);
  }
  function onKeyDown(event) {
    if (event.key === "Enter" && box) return (event.preventDefault(), finish(box));
    const [dx, dy] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    if (dx === undefined) return;
    event.preventDefault();
    const side = Math.min(size.width, size.height);
    const step = KEYBOARD_STEP_FRACTION * side;
    let [x, y, width, height] = box ?? [size.width / 2 - side / 8, size.height / 2 - side / 8, side / 4, side / 4];
    if (event.shiftKey) {
      [width, height] = [
        clamp(width + dx * step, step, size.width - x),
        clamp(height + dy * step, step, size.height - y),
      ];
    } else [x, y] = [clamp(x + dx * step, 0, size.width - width), clamp(y + dy * step, 0, size.height - height)];
    setDraft({ box: [x, y, width, height] });
  }
  return html`
    <div class="drawing-surface" tabindex="0" role="application" aria-label="Drawing area" onKeyDown=${onKeyDown}
      onPointerDown=${onPointerDown}
      onPointerMove=${(event) => anchor && setDraft({ anchor, box: getDraggedBox(event) })}
      onPointerUp=${(event) => anchor && finish(getDraggedBox(event))}>
      ${box && html`<div class="box draft" style=${getBoxStyle(box, size)} />`}
    </div>
  `;
}

/** `faces` holds `{ face, number }`. `size` is the page's, in the pixels of the boxes. */
export function Picture({ src, placeholderSrc, alt, size, faces, activeFaceId, onActivate, onDraw }) {
  function renderBox({ face, number }) {
    const isActive = face.id === activeFaceId;
    const state = face.ignored ? "ignored" : face.person ? "named" : "unknown";
    const showsName = face.person && (isActive || faces.length <= MAX_NAMED_BOX_COUNT);
    const isOnRight = face.box[0] + face.box[2] / 2 > size.width * 0.6;
    const isAtBottom = face.box[1] + face.box[3] > size.height * 0.93;
    return html`
      <div key=${face.id} class=${joinClasses("box", state, isActive && "active", isOnRight && "right", isAtBottom && "bottom")}
        style=${getBoxStyle(face.box, size)} onClick=${() => onActivate(face.id)}>
        <span>${showsName ? face.person : number}</span>
      </div>
    `;
  }
  const style = { "--aspect-ratio": size.width / size.height, backgroundImage: `url("${placeholderSrc}")` };
  return html`
    <div class="picture" style=${style}>
      <${Thumbnail} key=${src} src=${src} alt=${alt} />
      ${faces.map(renderBox)}
      ${onDraw && html`<${DrawingSurface} size=${size} onDraw=${onDraw} />`}
    </div>
  `;
}
