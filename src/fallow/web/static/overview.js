// The first page: is all well?

import { clusterRows } from "./clusters.js";
import { h } from "./dom.js";
import { advice, campaignLink, eventList, figures, pill, progress, section } from "./parts.js";
import { look } from "./server.js";
import { coreTime, counted, duration, number, percent, rate, sentence } from "./words.js";

const ORDER = ["running", "waiting", "paused", "failed", "done", "cancelled"];
const MOST_EVENTS = 4;

export const overview = {
  title: () => "Campaigns",

  async load() {
    const [campaigns, clusters] = await Promise.all([look("/campaigns"), look("/clusters")]);
    return { campaigns, clusters };
  },

  view(app, { campaigns, clusters }) {
    if (!campaigns.length) return [h("h1", "Campaigns"), welcome()];
    const { events } = app;
    const sorted = campaigns.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state));
    const sum = (of) => campaigns.reduce((total, campaign) => total + (of(campaign) ?? 0), 0);
    const isCut = events.length > MOST_EVENTS && !app.route.values.has("events");
    return [
      h("h1", verdict(campaigns, events)),
      figures([
        ["Tasks running", number(sum((it) => it.tasks.running))],
        ["Tasks done", number(sum((it) => it.tasks.done))],
        ["Harvested", coreTime(3600 * sum((it) => it.core_hours))],
        [
          "Lost to interruptions",
          percent(
            sum((it) => it.wasted_core_hours),
            sum((it) => it.core_hours),
          ),
        ],
      ]),
      events.length > 0 &&
        section(
          "Needs you",
          isCut && h("a", { href: "#/?events=all" }, `Show all ${events.length}`),
          eventList(app, isCut ? events.slice(0, MOST_EVENTS) : events, { namesCampaign: true }),
        ),
      section("Campaigns", null, h("ul.card.rows", sorted.map(campaignRow))),
      section(
        "Clusters",
        null,
        clusterRows(clusters.filter((it) => it.last_cycle || it.trouble || clusters.length === 1)),
      ),
    ];
  },
};

function verdict(campaigns, events) {
  const needy = new Set(events.map((event) => event.campaign)).size;
  if (needy) return `${counted(needy, "campaign")} need${needy === 1 ? "s" : ""} you`;
  return campaigns.some(({ state }) => state === "running" || state === "waiting")
    ? "All is well"
    : "Nothing is running";
}

function campaignRow(campaign) {
  const { name, state, tasks, tasks_per_s, time_left_s, why } = campaign;
  const others = ["failed", "running", "cancelled"]
    .filter((it) => tasks[it])
    .map((it) => ` · ${number(tasks[it])} ${it}`);
  return h(
    "li.line",
    { "data-key": name },
    h("div.name", h("a", { href: campaignLink(name) }, name), pill(state)),
    h(
      "div",
      progress(campaign),
      h("p.soft", h("b", number(tasks.done)), ` of ${number(tasks.total)} done`, others.join("")),
    ),
    h(
      "div.end",
      h(
        "p",
        time_left_s === null
          ? percent(tasks.done, tasks.total)
          : `${duration(Math.max(1, Math.round(time_left_s)))} left`,
      ),
      tasks_per_s !== null && h("p.soft", rate(tasks_per_s)),
    ),
    state === "waiting" && why && h("p.soft.why", sentence(why.replaceAll("`", ""))),
  );
}

function welcome() {
  return advice("No campaigns yet", "Start one in a terminal, and it will show here within seconds.", [
    [
      "Try a hundred small tasks on this machine",
      "fallow submit 'sleep 2; echo {}' --range 1-100 --name first --cluster local",
    ],
    ["Add a cluster, to use its idle cores", "fallow cluster add big --kind slurm"],
    ["Run a task for each line of a file there", "fallow submit 'gzip -9 {}' --params files.txt --cluster big"],
  ]);
}
