// Arrivals above the line and failures below it, each to its own scale, so that one failure in a burst still shows.

import { get } from "../core/api.js";
import { h, svg } from "../core/dom.js";
import { counted, day, dayAndMinute, duration, minute, number, shortNumber } from "../core/format.js";
import { card, choices } from "./basics.js";

// `tick` is the minutes between labels.
const RANGES = new Map([
  ["1h", { words: "hour", tick: 10 }],
  ["24h", { words: "24 hours", tick: 180 }],
  ["7d", { words: "7 days", tick: 1440 }],
]);
const [TOP, BASE, BOTTOM, HEIGHT] = [8, 104, 140, 164];
const percent = (fraction) => `${(100 * fraction).toFixed(3)}%`;

export async function loadActivity(query, trigger) {
  const range = RANGES.has(query.range) ? query.range : "24h";
  return { range, ...(await get("activity", { range, trigger })) };
}

/** A round, even number that is at least this. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 3, 4, 5, 6, 8, 10].map((factor) => factor * unit).find((round) => round >= value && round % 2 === 0);
}

function ticks(start, end, every) {
  const found = [];
  const time = new Date(start);
  for (time.setHours(0, 0, 0, 0); time < end; time.setMinutes(time.getMinutes() + every)) {
    const fraction = (time - start) / (end - start);
    if (fraction < 0.02 || fraction > 0.97) continue;
    const text = time.getHours() + time.getMinutes() ? minute(time) : day(time);
    found.push(svg("text", { class: found.length % 2 ? "tick minor" : "tick", x: percent(fraction), y: HEIGHT - 4 }, text));
  }
  return found;
}

const level = (y, value) => [
  svg("line", { class: value ? "grid" : "axis", x1: 0, x2: "100%", y1: y + 0.5, y2: y + 0.5 }),
  svg("text", { class: "level", x: -8, y: y + 4 }, shortNumber(value)),
];

function drawing({ buckets, step_seconds: step, range }, summary) {
  const most = (key) => ceiling(Math.max(...buckets.map((each) => each[key])));
  const [mostArrivals, mostFailures] = [most("arrivals"), most("failures")];
  const start = Date.parse(buckets[0].start);
  const width = 1 / buckets.length;

  function column({ start: time, arrivals, failures }, index) {
    const bar = (name, y, height) =>
      svg("rect", { class: name, x: percent((index + 0.14) * width), width: percent(0.72 * width), y, height, rx: 1.5 });
    const rise = Math.max((arrivals / mostArrivals) * (BASE - TOP), 2);
    return svg("g", { key: time },
      svg("title", {}, `${dayAndMinute(time)}: ${counted(arrivals, "arrival")}, ${counted(failures, "failure")}`),
      svg("rect", { class: "hover", x: percent(index * width), width: percent(width), y: TOP, height: BOTTOM - TOP }),
      arrivals > 0 && bar("arrivals", BASE - rise, rise),
      failures > 0 && bar("failures", BASE + 2, Math.max((failures / mostFailures) * (BOTTOM - BASE - 2), 3)));
  }

  return svg("svg", { role: "img", "aria-label": summary, width: "100%", height: HEIGHT },
    level(TOP, mostArrivals), level((TOP + BASE) / 2, mostArrivals / 2), level(BASE, 0), level(BOTTOM, mostFailures),
    buckets.map(column),
    buckets.every((each) => !each.arrivals && !each.failures) &&
      svg("text", { class: "nothing", x: "50%", y: BASE - 20 }, `Nothing in the last ${RANGES.get(range).words}`),
    ticks(start, start + buckets.length * step * 1000, RANGES.get(range).tick));
}

const figures = (buckets) =>
  h("table.figures", {},
    h("thead", {}, h("tr", {}, ["From", "Arrivals", "Failures"].map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {},
      buckets.filter((each) => each.arrivals || each.failures).reverse().map(({ start, arrivals, failures }) =>
        h("tr", { key: start }, [dayAndMinute(start), number(arrivals), number(failures)].map((text) => h("td", {}, text))))));

export function plot(activity) {
  const total = (key) => activity.buckets.reduce((sum, bucket) => sum + bucket[key], 0);
  const [arrivals, failures] = [counted(total("arrivals"), "arrival"), counted(total("failures"), "failure")];
  const ranges = Object.fromEntries([...RANGES.keys()].map((range) => [range, range]));
  return card("Activity",
    [
      h("p.legend", {}, h("span.arrivals", {}, arrivals), h("span.failures", {}, failures)),
      choices("Time range", "range", ranges, activity.range),
    ],
    h("div.plot", {}, drawing(activity, `${arrivals} and ${failures} in the last ${RANGES.get(activity.range).words}`)),
    h("details", {}, h("summary", {}, `Show as a table, in steps of ${duration(activity.step_seconds)}`), figures(activity.buckets)));
}
