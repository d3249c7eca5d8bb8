// The clusters, and one cluster over time.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { bar, choices, decisionTable, figures, key, pill, section } from "./parts.js";
import { look, path, query } from "./server.js";
import { coreTime, counted, moment, number, percent, sentence } from "./words.js";

const [FEW_DECISIONS, MANY_DECISIONS] = [8, 200];
const OLD_S = 300;
const SPANS_S = { Hour: 3600, Day: 86400, Week: 604800, All: 0 };
const OUTCOMES = [
  ["done", "Useful", "useful_core_s"],
  ["wasted", "Wasted", "wasted_core_s"],
  ["failed", "Failed", "failed_core_s"],
];

const clusterLink = (name) => path`#/clusters/${name}`;
const spent = (cluster) => OUTCOMES.reduce((sum, [, , field]) => sum + cluster[field], 0);
const standing = ({ trouble, is_in_use }) =>
  trouble ? pill("failed", "trouble") : is_in_use ? pill("running", "in use") : pill("waiting", "not in use");

export const clusters = {
  title: () => "Clusters",
  load: () => look("/clusters"),
  view: (app, all) => [
    h("h1", "Clusters"),
    clusterRows(all),
    h("p.soft.after", "Add one with ", h("code", "fallow cluster add NAME --kind slurm"), "."),
  ],
};

export function clusterRows(all) {
  const rows = all.map((it) =>
    h(
      "li.line",
      { "data-key": it.name },
      h("div.name", h("a", { href: clusterLink(it.name) }, it.name), standing(it)),
      it.is_in_use && it.last_cycle
        ? coresNow(it.last_cycle)
        : h("p.soft", it.last_cycle ? `Last used at ${moment(it.last_cycle.time)}` : "Not used yet"),
      h(
        "div.end",
        spent(it) > 0 && [
          h("p", `${percent(it.useful_core_s, spent(it))} useful`),
          h("p.soft", `of ${coreTime(spent(it))}`),
        ],
      ),
      it.trouble && h("p.soft.why", sentence(it.trouble)),
    ),
  );
  return h("ul.card.rows", rows);
}

function coresNow(cycle) {
  const shares = [
    ["normal", cycle.normal_cores],
    ["harvested", cycle.running_cores],
    ["idle", cycle.idle_cores],
  ];
  const keys = shares.map(([kind, cores]) => key(kind, h("b", number(cores)), ` ${kind}`));
  return h(
    "div",
    bar(shares, cycle.total_cores || 1, counted(cycle.total_cores, "core")),
    h("p.keys", keys, Date.now() / 1000 - cycle.time > OLD_S && `at ${moment(cycle.time)}`),
  );
}

export const cluster = {
  title: ({ name }) => name,
  periodMs: 5000,

  async load({ name, values }) {
    const [all, points, decisions] = await Promise.all([
      look("/clusters"),
      look(path`/clusters/${name}/timeline` + query({ last_s: SPANS_S[values.get("span")] })),
      look(path`/clusters/${name}/decisions` + query({ limit: values.get("decisions") ?? FEW_DECISIONS })),
    ]);
    return { status: all.find((it) => it.name === name), points, decisions };
  },

  view(app, { status, points, decisions }) {
    const { name, last_cycle } = status;
    const span = app.route.values.get("span") ?? "All";
    const spans = Object.keys(SPANS_S).map((it) => [it, app.linkWith({ span: it }), it === span]);
    const share = (field) => [coreTime(status[field]), h("small", percent(status[field], spent(status)))];
    return [
      h("header.top", h("h1", name), standing(status), status.kind !== name && h("span.soft", status.kind)),
      status.trouble && h("p.card.event.is-failed", sentence(status.trouble)),
      figures([
        ["Cores", last_cycle ? number(last_cycle.total_cores) : "–"],
        ["fallow's jobs", number(status.jobs)],
        ["Useful", share("useful_core_s")],
        ["Wasted", share("wasted_core_s")],
        ["Controller", last_cycle?.controller ?? "–"],
      ]),
      section(
        "Over time",
        choices("Time shown", spans),
        points.length > 1
          ? charts(app, points, last_cycle.load_unit)
          : h("p.card.nothing", "No campaign was active here for long enough in this time."),
      ),
      section(
        "Control loop",
        decisions.length === FEW_DECISIONS &&
          h("a", { href: app.linkWith({ decisions: MANY_DECISIONS }) }, "Show more"),
        decisionTable(decisions, { namesCluster: false }),
      ),
    ];
  },
};

function charts(app, points, loadUnit) {
  const field = (kind, label, name) => ({ kind, label, of: (point) => point[name] });
  const has = (name) => points.some((point) => point[name] !== null);
  const sinceStart = ([kind, label, name]) => ({ kind, label, of: (point) => (point[name] - points[0][name]) / unit });
  const total = spent(points.at(-1)) - spent(points[0]);
  const [unit, unitName] = total >= 7200 ? [3600, "hours"] : total >= 120 ? [60, "minutes"] : [1, "seconds"];
  const wanted = [
    {
      title: "Cores",
      areas: ["Normal", "Harvested", "Idle"].map((it) => field(it.toLowerCase(), it, `${it.toLowerCase()}_cores`)),
    },
    { title: `Harvested time, in core-${unitName}`, areas: OUTCOMES.map(sinceStart) },
    has("load_reference") && {
      title: `File server's load${loadUnit && ` (${loadUnit})`}`,
      lines: [field("running", "Load", "load"), field("reference", "Reference", "load_reference")],
    },
    // Unless that is the load, which has its chart.
    points.some((point) => point.reference !== null && point.reference !== point.load_reference) && {
      title: "What the controller steers",
      lines: [field("running", "Measured", "output"), field("reference", "Reference", "reference")],
    },
  ].filter(Boolean);
  return h(
    "div.charts",
    wanted.map((options) => chart(app, { ...options, points, width: app.cardWidth() })),
  );
}
