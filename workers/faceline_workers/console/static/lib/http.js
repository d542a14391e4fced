// Requests to the HTTP API: credentials, the collection prefix, and errors in the user's terms.

import { formatSentence } from "./format.js";
import { appendQuery } from "./router.js";
import { getCsrfToken, requestSignIn } from "./session.js";

const CSRF_HEADER = "X-Faceline-Proof";
const DOWNLOAD_URL_MILLISECONDS = 60_000;
const NETWORK_ERROR = "Faceline is not answering. Check that it is running, then try again.";
const SERVER_ERROR = "Something went wrong on the server. Try again; if it persists, see the server's log.";
const UNAVAILABLE = "Part of Faceline is unavailable. Try again in a moment; Settings shows what is down.";
/** For these statuses the server's `detail` is written for operators or programs, so it is not shown. */
const MESSAGES_BY_STATUS = {
  403: "Your key's role does not allow this. Ask an administrator for another key.",
  404: "It no longer exists. Reload the page to see the current state.",
  422: "The server did not accept a value. Check what you entered, or reload the page.",
  502: NETWORK_ERROR,
  503: UNAVAILABLE,
  504: NETWORK_ERROR,
};
const MESSAGES_BY_CODE = {
  download_failed:
    "The neural recipe's weights could not be downloaded, so nothing was changed. Check the server's internet access and try again, or copy them there with “faceline model download”.",
};

export const collectionName = new URLSearchParams(location.search).get("collection");
const SERVER_WIDE_PATH = /^\/(keys|collections)\b/;

/** A template tag that percent-encodes the interpolated values. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

function getUrl(apiPath, query) {
  const prefix = collectionName && !SERVER_WIDE_PATH.test(apiPath) ? path`/collections/${collectionName}` : "";
  return appendQuery(`/v1${prefix}${apiPath}`, query);
}

/** A URL for an image or a download, which cannot send the CSRF token in a header. */
export const getMediaUrl = (apiPath, query) => getUrl(apiPath, { ...query, proof: getCsrfToken() });

export class RequestError extends Error {
  /** `status` is 0 if no response arrived. */
  constructor(status, { code, detail } = {}) {
    const isUserFacing = status < 500 && typeof detail === "string";
    const fallback = isUserFacing ? formatSentence(detail) : SERVER_ERROR;
    super(status ? (MESSAGES_BY_CODE[code] ?? MESSAGES_BY_STATUS[status] ?? fallback) : NETWORK_ERROR);
    Object.assign(this, { status, code, isTransient: [0, 502, 503, 504].includes(status) });
  }
}

/** Return the response's JSON, or else a Blob. If the session has expired, ask the user to sign in, then send it again. */
export async function sendRequest(method, apiPath, { query, body, headers, signal } = {}) {
  const isJson = body?.constructor === Object;
  while (true) {
    const csrfToken = getCsrfToken();
    let response, content;
    try {
      response = await fetch(getUrl(apiPath, query), {
        method,
        signal,
        body: isJson ? JSON.stringify(body) : body,
        headers: { ...headers, [CSRF_HEADER]: csrfToken, ...(isJson && { "Content-Type": "application/json" }) },
      });
      const hasJson = response.status !== 204 && response.headers.get("Content-Type")?.includes("json");
      content = await (hasJson ? response.json() : response.blob());
    } catch {
      signal?.throwIfAborted();
      throw new RequestError(0);
    }
    if (response.ok) return content;
    if (response.status !== 401) throw new RequestError(response.status, content);
    if (csrfToken === getCsrfToken()) await requestSignIn();
  }
}

export const getJson = (apiPath, query, signal) => sendRequest("GET", apiPath, { query, signal });
export const postJson = (apiPath, body) => sendRequest("POST", apiPath, { body });
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** POST `body`, and save the response as `fileName`. Browsers keep a large Blob on disk. */
export async function downloadFile(apiPath, body, fileName) {
  const href = URL.createObjectURL(await sendRequest("POST", apiPath, { body }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_MILLISECONDS);
}
