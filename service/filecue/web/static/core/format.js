// Numbers and times for people. Times are in the browser's zone.

const formatter = (options) => {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (time) => format.format(new Date(time));
};
const DAY = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit" };
const SECOND = { ...MINUTE, second: "2-digit" };

export const day = formatter(DAY);
export const minute = formatter(MINUTE);
export const clock = formatter(SECOND);
export const dayAndMinute = formatter({ ...DAY, ...MINUTE });
export const dayAndClock = formatter({ ...DAY, ...SECOND });
export const fullTime = formatter({ year: "numeric", ...DAY, ...SECOND, timeZoneName: "short" });

export const number = new Intl.NumberFormat("en").format;
export const shortNumber = new Intl.NumberFormat("en", { notation: "compact" }).format;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capitalized(text) + (text.endsWith(".") ? "" : ".");

export function duration(seconds) {
  if (seconds < 0.001) return "<1\u00a0ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)}\u00a0ms`;
  if (seconds < 10) return `${+seconds.toFixed(1)}\u00a0s`;
  if (seconds < 120) return `${Math.round(seconds)}\u00a0s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}\u00a0min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)}\u00a0h` : `${Math.round(seconds / 86_400)}\u00a0days`;
}

export function relative(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (seconds === 0) return "now";
  return seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 4);
  return `${+(bytes / 1000 ** power).toFixed(1)}\u00a0${["B", "kB", "MB", "GB", "TB"][power]}`;
}
