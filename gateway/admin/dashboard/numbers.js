const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const sum = (values) => values.reduce((a, b) => a + b, 0);

export const count = (n) => compact.format(n >= 10 ? Math.round(n) : Math.round(n * 10) / 10);

export const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export const millis = (ms) => (ms >= 1000 ? `${count(ms / 1000)} s` : `${count(ms)} ms`);

export function bytes(n) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

// Rounding never turns "nearly all" into 100%.
export function percent(part, whole) {
  if (!whole) return "–";
  const share = (100 * part) / whole;
  return `${share > 99 ? Math.floor(share * 10 + 1e-6) / 10 : count(share)}%`;
}

export function timeLeft(until) {
  const seconds = Math.max(0, Math.round((Date.parse(until) - Date.now()) / 1000));
  if (seconds < 120) return `${seconds} s left`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min left` : `${Math.round(seconds / 3600)} h left`;
}

// recent averages the last few samples of each series, so that figures can be read while they move.
export function recent(rows, names) {
  const last = rows.slice(-3);
  return Object.fromEntries(names.map((name, i) => [name, sum(last.map((row) => row[i])) / (last.length || 1)]));
}
