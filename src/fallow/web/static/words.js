// Numbers and times, as people read them.

export const number = (value, digits = 0) => value.toLocaleString("en-US", { maximumFractionDigits: digits });
export const rounded = (value) => number(value, Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 10 ? 1 : 2);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Never 100% before the end, and never 0% after the start. */
export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 1 ? "<1%" : `${share > 99 ? Math.floor(share) : Math.round(share)}%`;
}

export function duration(seconds) {
  if (seconds < 10) return `${number(seconds, seconds < 1 ? 2 : 1)}s`;
  const whole = Math.round(seconds);
  for (const [large, name, small, smallName] of [
    [86400, "d", 3600, "h"],
    [3600, "h", 60, "m"],
    [60, "m", 1, "s"],
  ]) {
    if (whole < large) continue;
    const rest = Math.floor((whole % large) / small);
    return `${Math.floor(whole / large)}${name}${rest ? ` ${rest}${smallName}` : ""}`;
  }
  return `${whole}s`;
}

export function rate(tasksPerSecond) {
  const [factor, unit] = tasksPerSecond >= 1 ? [1, "s"] : tasksPerSecond >= 1 / 60 ? [60, "min"] : [3600, "h"];
  return `${number(tasksPerSecond * factor, tasksPerSecond * factor < 10 ? 1 : 0)} tasks/${unit}`;
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${number(bytes / 1000 ** power, bytes / 1000 ** power < 10 ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function coreTime(coreSeconds) {
  const [length, unit] = coreSeconds >= 3600 ? [3600, "h"] : coreSeconds >= 60 ? [60, "min"] : [1, "s"];
  return `${number(coreSeconds / length, coreSeconds / length < 100 ? 1 : 0)} core-${unit}`;
}

export const day = (time) => new Date(time * 1000).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");

/** With the day, unless that is today. */
export const moment = (time) => (day(time) === day(Date.now() / 1000) ? "" : `${day(time)}, `) + clock(time);
