// A chart over time: stacked areas and lines, with a read-out under the pointer or the arrow keys.

import { h } from "./dom.js";
import { key } from "./parts.js";
import { clock, day, moment, rounded } from "./words.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [44, 10, 8, 24];
const TIME_STEPS_S = [
  1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400, 172800, 604800, 2419200,
];
// By chart's title: the time that is being read.
const pointed = new Map();

/** Each series is {kind, label, of(point)}; `areas` are stacked from the bottom up. */
export function chart(app, { title, points, areas = [], lines = [], width, height = 190, format = rounded }) {
  const [first, last] = [points[0].time, Math.max(points.at(-1).time, points[0].time + 1)];
  const stacked = (point, count) => areas.slice(0, count).reduce((sum, area) => sum + area.of(point), 0);
  const values = points.flatMap((point) => [stacked(point, areas.length), ...lines.map((line) => line.of(point) ?? 0)]);
  const levels = valueTicks(Math.min(...values, 0), Math.max(...values));
  const x = (time) => LEFT + ((time - first) / (last - first)) * (width - LEFT - RIGHT);
  const y = (value) => TOP + ((levels.at(-1) - value) / (levels.at(-1) - levels[0])) * (height - TOP - BOTTOM);
  const trace = (run, of) => run.map((point) => `${x(point.time).toFixed(1)},${y(of(point)).toFixed(1)}`);
  const runs = unbroken(points);
  const band = (run, level) =>
    `M${[...trace(run, (it) => stacked(it, level + 1)), ...trace(run, (it) => stacked(it, level)).reverse()].join("L")}Z`;
  // A line breaks where its value is unknown.
  const stroke = (run, { of }) =>
    run
      .map((point, index) =>
        of(point) === null ? "" : (index && of(run[index - 1]) !== null ? "L" : "M") + trace([point], of),
      )
      .join("");

  const nearest = (time) => points.reduce((a, b) => (Math.abs(b.time - time) < Math.abs(a.time - time) ? b : a));
  const shown = nearest(pointed.get(title) ?? last);
  const point = (time) => {
    pointed.set(title, time);
    app.draw();
  };
  const handlers = {
    onpointermove: (event) => {
      const offset = event.clientX - event.currentTarget.getBoundingClientRect().left - LEFT;
      point(first + (offset / (width - LEFT - RIGHT)) * (last - first));
    },
    onpointerleave: () => point(null),
    onblur: () => point(null),
    onkeydown: (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) point((points[points.indexOf(shown) + step] ?? shown).time);
    },
  };
  const readOut = [...areas, ...lines].map(({ kind, label, of }) =>
    key(kind, label, " ", h("b", of(shown) === null ? "–" : format(of(shown)))),
  );
  return h(
    "figure.card.chart",
    { "data-key": title },
    h("figcaption", h("h3", title), h("div.keys", readOut, h("span.soft", `at ${moment(shown.time)}`))),
    h(
      "svg",
      {
        width,
        height,
        tabindex: 0,
        role: "img",
        "aria-label": `${title}. The arrow keys move through time.`,
        ...handlers,
      },
      levels.map((level) => [
        h("line.grid", { x1: LEFT, x2: width - RIGHT, y1: y(level), y2: y(level) }),
        h("text", { x: LEFT - 7, y: y(level) + 4, "text-anchor": "end" }, rounded(level)),
      ]),
      timeTicks(first, last, width / 100).map(([time, label]) =>
        x(time) < width - 28 ? h("text", { x: x(time), y: height - 5, "text-anchor": "middle" }, label) : null,
      ),
      areas.map(({ kind }, level) => h(`path.area.is-${kind}`, { d: runs.map((run) => band(run, level)).join("") })),
      lines.map((line) => h(`path.stroke.is-${line.kind}`, { d: runs.map((run) => stroke(run, line)).join("") })),
      pointed.get(title) && h("line.cursor", { x1: x(shown.time), x2: x(shown.time), y1: TOP, y2: height - BOTTOM }),
    ),
  );
}

/** Nothing is recorded while no campaign is active, and such a gap is left blank. */
function unbroken(points) {
  const gap = (index) => (points[index] && points[index - 1] ? points[index].time - points[index - 1].time : 0);
  const runs = [];
  points.forEach((point, index) => {
    if (!index || gap(index) > Math.max(120, 6 * gap(index - 1), 6 * gap(index + 1))) runs.push([]);
    runs.at(-1).push(point);
  });
  return runs;
}

function valueTicks(least, most) {
  const span = most - least || 1;
  const magnitude = 10 ** Math.floor(Math.log10(span / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * magnitude).find((it) => span / it <= 4.5);
  const [from, to] = [Math.floor(least / step), Math.ceil((least + span) / step - 1e-3)];
  return Array.from({ length: to - from + 1 }, (_, index) => (from + index) * step);
}

function timeTicks(first, last, most) {
  const step = TIME_STEPS_S.find((it) => (last - first) / it <= most) ?? last - first;
  const zone = new Date(first * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let time = Math.ceil((first - zone) / step) * step + zone; time <= last; time += step) {
    const isMidnight = (time - zone) % 86400 === 0;
    ticks.push([time, isMidnight ? day(time) : clock(time).slice(0, step < 60 ? 8 : 5)]);
  }
  return ticks;
}
