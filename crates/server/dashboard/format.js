// Times and figures in words. "Now" is the control plane's, whatever this machine's clock says.

// Making a format takes far longer than using one, and a page may have thousands of figures.
const SMALL = new Intl.NumberFormat([], { maximumSignificantDigits: 3 });
const LARGE = new Intl.NumberFormat([], { maximumFractionDigits: 0 });

let clockOffset = 0;

/** @param {string} time */
export function setClock(time) {
  clockOffset = Date.parse(time) - Date.now();
}

export function now() {
  return Date.now() + clockOffset;
}

/** @param {string} time */
export function millis(time) {
  return time === "never" ? Infinity : Date.parse(time);
}

/** In its two largest units. @param {number} ms */
export function duration(ms) {
  const s = Math.max(0, Math.round(ms / 1000)), m = Math.floor(s / 60), hours = Math.floor(m / 60);
  if (s < 60) return `${s}s`;
  if (m < 60) return `${m}m`;
  return hours < 24 ? `${hours}h ${m % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** @param {string} time */
export function relative(time) {
  const ahead = millis(time) - now();
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** @param {string} time */
export function moment(time) {
  return new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
}

/** @param {number | null} value */
export function figure(value) {
  if (value === null) return "–";
  return (Math.abs(value) < 100 ? SMALL : LARGE).format(value);
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  return whole > 0 ? `${Math.round(100 * part / whole)}%` : "–";
}

/** Round times between two, with their labels. @param {number} from @param {number} to @param {number} most */
export function ticks(from, to, most) {
  const steps = [1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 604800].map((s) => s * 1000);
  const step = steps.find((one) => (to - from) / one <= most) ?? to - from;
  const zone = new Date(from).getTimezoneOffset() * 60000;
  const first = Math.ceil((from - zone) / step) * step + zone;
  return Array.from({ length: Math.floor((to - first) / step) + 1 }, (_, n) => {
    const date = new Date(first + n * step), isMidnight = date.toTimeString().startsWith("00:00:00");
    const label = isMidnight
      ? date.toLocaleDateString([], { month: "short", day: "numeric" })
      : date.toTimeString().slice(0, step < 60000 ? 8 : 5);
    return { time: date.getTime(), label };
  });
}
