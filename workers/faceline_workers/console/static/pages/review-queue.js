// The client side of the review queue. It keeps cards in reserve, so that the next one needs no request.

import { getJson } from "../lib/http.js";
import { Store } from "../lib/store.js";

const PAGE_SIZE = 20;
/** The first card should not wait for the faces of a whole page. */
const FIRST_PAGE_SIZE = 2;
const MIN_RESERVE_COUNT = 8;
/** A suggestion is split into cards of this size, so that every face that it names has been shown. */
export const MAX_SHOWN_FACE_COUNT = 24;

export class ReviewQueue extends Store {
  /** Each card is `{ key, kind, person, faces }`. The first is on screen, and only the user removes it. */
  cards = [];
  error = null;
  isLoaded = false;
  #isLoading = false;
  #kind;
  /** Faces already put on a card. The server keeps offering those that were skipped or are still being saved. */
  #offeredFaceIds = new Set();
  #nextKey = 0;

  constructor(kind) {
    super();
    this.#kind = kind;
  }

  advance() {
    this.cards.shift();
    this.refill();
    this.notify();
  }

  /** Put `card` back at `index`, with a new key so that its component starts afresh. */
  restore(card, index) {
    this.cards.splice(index, 0, { ...card, key: this.#nextKey++ });
    this.notify();
  }

  /** Offer the skipped cards again. */
  restart() {
    this.#offeredFaceIds.clear();
    this.refill();
  }

  async refill() {
    if (this.#isLoading || this.cards.length >= MIN_RESERVE_COUNT) return;
    this.#isLoading = true;
    try {
      let after;
      do {
        const limit = this.isLoaded || after ? PAGE_SIZE : FIRST_PAGE_SIZE;
        const page = await getJson("/review", { kind: this.#kind, after, limit });
        for (const item of page.items) this.#addCards(item);
        this.notify();
        after = page.next;
      } while (after && this.cards.length < MIN_RESERVE_COUNT);
      this.error = null;
    } catch (error) {
      this.error = error;
    }
    this.#isLoading = false;
    this.isLoaded = true;
    this.notify();
  }

  #addCards({ kind, person, faces }) {
    const newFaceIds = faces.filter((faceId) => !this.#offeredFaceIds.has(faceId));
    const cardSize = kind === "cluster" ? newFaceIds.length : MAX_SHOWN_FACE_COUNT;
    for (let start = 0; start < newFaceIds.length; start += cardSize) {
      this.cards.push({ key: this.#nextKey++, kind, person, faces: newFaceIds.slice(start, start + cardSize) });
    }
    for (const faceId of newFaceIds) this.#offeredFaceIds.add(faceId);
  }
}
