// One campaign: its progress, its failures, its tasks with their logs, and the buttons that steer it.

import { h } from "./dom.js";
import {
  campaignLink,
  choices,
  decisionTable,
  eventList,
  figures,
  key,
  pill,
  progress,
  section,
  withCode,
} from "./parts.js";
import { look, path } from "./server.js";
import { loadTasks, taskSection } from "./tasks.js";
import { coreTime, counted, duration, moment, number, percent, rate, sentence, size } from "./words.js";

const STATES = ["done", "failed", "running", "waiting", "cancelled"];

export const campaign = {
  title: ({ name }) => name,

  async load(route, app) {
    const address = path`/campaigns/${route.name}`;
    const showsDecisions = route.values.get("show") === "decisions";
    const [status, details, listing] = await Promise.all([
      look(address),
      look(`${address}/details`),
      showsDecisions ? look(`${address}/decisions`) : loadTasks(route, app),
    ]);
    return { status, details, [showsDecisions ? "decisions" : "tasks"]: listing };
  },

  view(app, { status, details, tasks, decisions }) {
    const { name, why } = status;
    const events = app.events.filter((it) => it.campaign === name && it.kind !== "failures");
    const notes = status.notices.filter((text) => !events.some(({ message }) => message === text));
    const views = choices("View", [
      ["Tasks", campaignLink(name), !decisions],
      ["Control loop", campaignLink(name, { show: "decisions" }), Boolean(decisions)],
    ]);
    const keys = STATES.filter((it) => status.tasks[it] || it === "done").map((it) =>
      key(it, h("b", number(status.tasks[it])), ` ${it}`),
    );
    return [
      h("header.top", h("h1", name), pill(status.state), app.session.can_steer && controls(app, status, details)),
      details.command && h("pre.command", details.command),
      h("p.soft.terms", terms(details)),
      h(
        "div.card.progress",
        progress(status),
        h("p.keys", keys, h("span.soft", `of ${counted(status.tasks.total, "task")}`)),
        figures([
          ["Done", percent(status.tasks.done, status.tasks.total)],
          ["Time left", status.time_left_s === null ? "–" : duration(Math.max(1, Math.round(status.time_left_s)))],
          ["Rate", status.tasks_per_s === null ? "–" : rate(status.tasks_per_s)],
          ["Cores held", number(status.cores_held)],
          ["Used", coreTime(3600 * status.core_hours)],
          ["Preemptions", number(status.preemptions)],
        ]),
        why && h("p.soft", withCode(`Tasks are waiting because ${why}.`)),
        notes.map((text) => h("p.soft", withCode(`Note: ${text}.`))),
        status.suggestions.map((text) => h("p.soft", `Hint: ${text}.`)),
      ),
      events.length > 0 && section("Needs you", null, eventList(app, events, { namesCampaign: false })),
      status.failures.length > 0 &&
        section(
          "Failures",
          null,
          h(
            "ul.card.rows",
            status.failures.map((it) => failure(app, it)),
          ),
        ),
      h("div.views", { "data-key": "views" }, views),
      decisions ? decisionTable(decisions, { namesCluster: true }) : taskSection(app, status, details, tasks),
    ];
  },
};

function terms(details) {
  const needs = [
    counted(details.cores, "core"),
    details.gpus && counted(details.gpus, "GPU"),
    details.memory_bytes && size(details.memory_bytes),
    details.time_s && duration(details.time_s),
  ];
  return [
    `${details.is_workflow ? "A workflow on" : "On"} ${details.clusters.join(", ")}`,
    !details.is_workflow && `${needs.filter(Boolean).join(", ")} a task`,
    details.slots && `at most ${number(details.slots)} at once`,
    `priority ${details.priority}`,
    details.deadline && `due ${moment(details.deadline)}`,
    details.controller && `controller ${details.controller}`,
    details.protect && `protects ${details.protect}`,
    `submitted ${moment(details.submitted)} in ${details.folder}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function controls(app, { name, state, tasks }, { priority }) {
  const address = path`/campaigns/${name}`;
  const isActive = state === "running" || state === "waiting";
  const isUnfinished = isActive || state === "paused";
  const post = (action) => () => app.steer("POST", `${address}/${action}`);
  // Not `disabled`, which would drop the keyboard's focus.
  const button = (id, label, onclick, kind = "") =>
    h(`button${kind}`, { "data-key": id, "aria-disabled": app.isSteering && "true", onclick }, label);
  const cancel = async () => {
    const text = "Its running tasks are stopped and the waiting ones dropped. Results are kept, and Resume undoes it.";
    if (await app.confirm(`Cancel ${name}?`, text, "Cancel the campaign", "Keep it")) post("cancel")();
  };
  const setPriority = (event) => {
    event.preventDefault();
    const field = event.currentTarget.querySelector("input");
    if (field.reportValidity() && field.valueAsNumber !== priority)
      app.steer("PATCH", address, { priority: field.valueAsNumber });
  };
  const field = h("input", { type: "number", min: -100, max: 100, required: true, value: String(priority) });
  return h(
    "div.controls",
    isUnfinished && h("form", { onsubmit: setPriority, onchange: setPriority }, h("label.soft", "Priority ", field)),
    tasks.failed > 0 && button("retry", `Retry ${number(tasks.failed)} failed`, post("retry")),
    isActive && button("run", "Pause", post("pause")),
    (state === "paused" || state === "cancelled") && button("run", "Resume", post("resume"), ".primary"),
    isUnfinished && button("cancel", "Cancel", cancel, ".danger"),
  );
}

function failure(app, group) {
  const links = group.tasks.map((task, index) => [
    " ",
    h("a", { href: app.linkWith({ task, stream: "stderr", show: null }) }, group.names?.[index] ?? `task ${task}`),
  ]);
  const tail = group.stderr_tail.trim().split("\n").slice(-4).join("\n");
  return h(
    "li.event.is-failed",
    { "data-key": group.tasks[0] },
    h(
      "div",
      h("p", h("b", sentence(group.cause)), ` in ${counted(group.count, "task")}`),
      tail && h("pre", tail),
      h("p.soft.examples", "Open the log of", links),
    ),
  );
}
