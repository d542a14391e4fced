// The archive-wide queue of clusters and suggestions, largest first.

import { showError } from "../components/toasts.js";
import { Button, EmptyState, LoadError, PageHeader, Spinner, Tabs } from "../components/widgets.js";
import { catalogStatus } from "../lib/catalog-status.js";
import { labelFaces, undoEvent } from "../lib/edits.js";
import { formatCount } from "../lib/format.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../lib/preact.js";
import { dataRevision, useStore } from "../lib/store.js";
import { getPhotosHref } from "../lib/urls.js";
import { ReviewCard } from "./review-card.js";
import { ReviewQueue } from "./review-queue.js";

const PRELOADED_CARD_COUNT = 3;
const MAX_QUOTED_LENGTH = 60;
const TABS = [
  ["All", null],
  ["Clusters", "cluster"],
  ["Suggestions", "suggestion"],
];

function QueueEnd({ queue, hasSkipped, onRestart }) {
  const status = useStore(catalogStatus);
  if (queue.error) return html`<${LoadError} error=${queue.error} onRetry=${() => queue.refill()} />`;
  if (!queue.isLoaded) return html`<${Spinner} />`;
  const isWorking = status && (status.pending_files > 0 || status.unclustered_faces > 0);
  const text = isWorking
    ? "Faceline is still analyzing faces. More will appear here."
    : "New clusters and suggestions appear here by themselves.";
  return html`
    <${EmptyState} icon="check" title="Nothing to review" text=${text}>
      ${hasSkipped && html`<${Button} kind="primary" onClick=${onRestart}>Show the skipped ones<//>`}
      ${
        status?.photos === 0
          ? html`<a class="button primary" href="#/photos">Add photos</a>`
          : html`<a class="button" href=${getPhotosHref({ unknown: true })}>Photos with unknown faces</a>`
      }
    <//>
  `;
}

export function ReviewPage({ query }) {
  const kind = query.get("kind");
  const queue = useMemo(() => new ReviewQueue(kind), [kind]);
  const [namedCount, setNamedCount] = useState(0);
  const [hasSkipped, setHasSkipped] = useState(false);
  // Whether the last card was left from its name field. If not, a suggestion starts with single-key shortcuts.
  const wasTyping = useRef(true);
  useStore(queue);
  useLayoutEffect(() => {
    queue.refill();
    return dataRevision.subscribe(() => queue.refill());
  }, [queue]);

  /** Remove `card` from the screen; false if it has gone already, as when two keys arrive before a render. */
  function dismissCard(card) {
    if (card !== queue.cards[0]) return false;
    wasTyping.current = document.activeElement.matches("input");
    queue.advance();
    scrollTo(0, 0);
    return true;
  }

  async function decide(card, labels, draft) {
    if (!dismissCard(card)) return;
    const addToCount = (sign) => setNamedCount((count) => count + sign * (labels.name?.length ?? 0));
    try {
      await labelFaces(labels, () => (queue.restore(card, 0), addToCount(-1)));
      addToCount(1);
    } catch (error) {
      // Not at index 0: the user may be typing a name for the card that is on screen.
      queue.restore({ ...card, draft }, Math.min(queue.cards.length, 1));
      showError(
        `${draft.person ? `“${draft.person.name.slice(0, MAX_QUOTED_LENGTH)}”` : "Your answer"} was not saved; those faces come up again.`,
        error,
      );
    }
  }

  const renderCard = (card, index) => html`
    <${ReviewCard} key=${card.key} card=${card} isCurrent=${index === 0} prefersTyping=${wasTyping.current}
      onDecide=${(labels, draft) => decide(card, labels, draft)} onSkip=${() => dismissCard(card) && setHasSkipped(true)} />
  `;
  const toTab = ([label, value]) => [label, value ? `#/review?kind=${value}` : "#/review", value === kind];
  return html`
    <${PageHeader} title="Review" subtitle=${namedCount ? `${formatCount(namedCount, "face")} named so far` : "Largest first"}>
      <${Button} icon="undo" shortcut="U" onClick=${() => undoEvent()}>Undo<//>
    <//>
    <${Tabs} label="Kind" tabs=${TABS.map(toTab)} />
    <div key=${kind}>${queue.cards.slice(0, PRELOADED_CARD_COUNT).map(renderCard)}</div>
    ${
      queue.cards.length
        ? html`<p class="key-help">
          <span><kbd>Esc</kbd> go to the faces</span><span><kbd>← → ↑ ↓</kbd> move</span><span><kbd>Space</kbd> untick</span>
          <span><kbd>P</kbd> show the photo</span><span><kbd>E</kbd> back to the name</span>
        </p>`
        : html`<${QueueEnd} queue=${queue} hasSkipped=${hasSkipped} onRestart=${() => (setHasSkipped(false), queue.restart())} />`
    }
  `;
}
