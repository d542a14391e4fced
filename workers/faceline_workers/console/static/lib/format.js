// Numbers, dates and names as text.

export const formatNumber = (value) => Math.round(value).toLocaleString("en");
export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatNumber(count)} ${count === 1 ? singular : plural}`;
export const formatPercent = (fraction) =>
  fraction.toLocaleString("en", { style: "percent", maximumSignificantDigits: 3 });
export const formatScore = (score) => score.toFixed(4);
export const formatDate = (time) => new Date(time).toLocaleDateString([], { dateStyle: "medium" });
export const formatTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const formatList = (items) => new Intl.ListFormat("en").format(items);
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatSentence = (text) => capitalize(text.trim()).replace(/(?<![.?!])$/, ".");
export const getBaseName = (path) => path.split("/").at(-1);

export function formatDuration(seconds) {
  if (seconds < 90) return formatCount(Math.ceil(seconds), "second");
  return seconds < 5400 ? `${formatNumber(seconds / 60)} minutes` : `${(seconds / 3600).toFixed(1)} hours`;
}

export function formatBytes(byteCount) {
  const units = ["kB", "MB", "GB", "TB"];
  const exponent = Math.min(Math.max(Math.floor(Math.log10(byteCount) / 3), 1), units.length);
  return `${(byteCount / 1000 ** exponent).toFixed(1)} ${units[exponent - 1]}`;
}

const collator = new Intl.Collator("en", { sensitivity: "base" });
export const normalizeName = (name) => name.normalize().trim().replace(/\s+/g, " ");
/** Compare two names, ignoring case and accents. */
export const isSameName = (first, second) => collator.compare(normalizeName(first), normalizeName(second)) === 0;
