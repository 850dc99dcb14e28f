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

export function span(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

// Both times must be by one server's clock. The browser's may be wrong.
export const between = (from, to) => span((Date.parse(to) - Date.parse(from)) / 1000);

export const timeLeft = (until, live) => `${between(live.now, until)} left`;

// byOutcome averages rows of traffic, and names each column.
export const byOutcome = (rows, live) =>
  Object.fromEntries(live.outcomes.map((outcome, i) => [outcome, sum(rows.map((row) => row[i])) / (rows.length || 1)]));
