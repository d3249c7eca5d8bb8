// A campaign's tasks: a table to search and page through, and a panel with one task's log.

import { h } from "./dom.js";
import { choices, figures, pill, table } from "./parts.js";
import { Lost, get, look, path, query } from "./server.js";
import { duration, number, percent, size } from "./words.js";

const PAGE_TASKS = 25;
const TAIL_BYTES = 200000;
const MOST_COLUMNS = 6;
const SEARCH_ROUNDS = 200;
const COLOURS = /\x1b\[[\d;]*[mK]/g;
const STATES = ["waiting", "running", "done", "failed", "cancelled"];

let typing = null;

export async function loadTasks(route, app) {
  const { name, values } = route;
  const address = path`/campaigns/${name}/tasks`;
  const ask = (after, limit) =>
    address + query({ state: values.get("state"), search: values.get("search"), after, limit, hurry: true });
  const first = ask(values.getAll("after").at(-1), PAGE_TASKS);
  let page = await look(first);
  if (page.indexed_share < 1) {
    // Each look of its own takes the index further.
    const before = page.indexed_share;
    page = await get(first);
    if (before < page.indexed_share && page.indexed_share < 1) {
      setTimeout(app.refresh, 50);
      return { page };
    }
  }
  // A search through very many tasks comes back short, and goes on from where it stopped.
  for (
    let round = 0;
    round < SEARCH_ROUNDS && page.items.length < PAGE_TASKS && page.next_after && route === app.route;
    round++
  ) {
    const more = await look(ask(page.next_after, PAGE_TASKS - page.items.length));
    Object.assign(page, more, { items: [...page.items, ...more.items] });
  }
  return {
    page,
    opened: values.has("task") && (await loadOpened(address + path`/${values.get("task")}`, streamOf(route))),
  };
}

const streamOf = (route) => (route.values.get("stream") === "stderr" ? "stderr" : "stdout");

async function loadOpened(address, stream) {
  const trouble = (error) => (error instanceof Lost ? Promise.reject(error) : error);
  const [task, log] = await Promise.all([
    get(address),
    get(`${address}/${stream}?tail=${TAIL_BYTES}`, "blob").catch(trouble),
  ]);
  const text = log instanceof Error ? "" : (await log.text()).replace(COLOURS, "");
  return { task, address: `${address}/${stream}`, text, isCut: log.size >= TAIL_BYTES, trouble: log.message };
}

export function taskSection(app, status, details, { page, opened }) {
  const { values } = app.route;
  const filter = (state) => [
    [state ? state[0].toUpperCase() + state.slice(1) : "All", h("small", number(status.tasks[state ?? "total"]))],
    app.linkWith({ state, after: null }),
    values.get("state") === state,
  ];
  const search = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => location.replace(app.linkWith({ search: target.value, after: null })), 200);
  };
  const states = [
    null,
    ...STATES.filter((it) => it !== "cancelled" || status.tasks.cancelled || values.get("state") === it),
  ];
  const columns = details.is_workflow ? ["task", "command"] : details.columns.slice(0, MOST_COLUMNS);
  const heads = details.is_workflow ? ["Name", "Command"] : columns.map((it) => `${it} `);
  const placeholder = `Words, ${columns[0] ?? "column"}=… or #12`;
  const afters = values.getAll("after");
  const turn = (label, after) =>
    h("a.button", { href: after && app.linkWith({ after }), "aria-disabled": !after && "true" }, label);
  return h(
    "div.tasks",
    { "data-key": "tasks" },
    h(
      "div.toolbar",
      choices("State", states.map(filter)),
      h("input", {
        type: "search",
        "aria-label": "Search tasks",
        placeholder,
        maxlength: 500,
        value: values.get("search"),
        oninput: search,
      }),
    ),
    page.indexed_share < 1 &&
      h(
        "p.soft",
        { role: "status" },
        `Reading the results: ${percent(page.indexed_share, 1)}. Attempts and logs follow.`,
      ),
    page.items.length
      ? h(
          "div.card",
          table(
            ["Task#", "State", ...heads, "Attempts#", "Time#", "Memory#", "Where", "Cause"],
            page.items.map((it) => row(app, it, columns)),
          ),
        )
      : h("p.card.nothing", "No task matches."),
    (afters.length > 0 || page.next_after) &&
      h(
        "nav.pages",
        { "aria-label": "Pages" },
        turn("Previous", afters.length > 0 && afters.slice(0, -1)),
        h("span.soft", `Page ${afters.length + 1}`),
        turn("Next", page.next_after && [...afters, page.next_after]),
      ),
    opened && panel(app, opened),
  );
}

const where = (task) => [task.cluster, task.node].filter(Boolean).join("/");

function row(app, task, columns) {
  const href = app.linkWith({ task: task.id, stream: task.state === "failed" && "stderr" });
  return h(
    "tr.opens",
    { "data-key": task.id, "aria-current": app.route.values.get("task") === String(task.id) && "true" },
    h("td.number", h("a", { href, "aria-label": `Task ${task.id}` }, String(task.id))),
    h("td", pill(task.state)),
    columns.map((column) => h("td.clipped", h("code", task.parameters[column].slice(0, 200)))),
    h("td.number", task.attempts ? number(task.attempts) : ""),
    h("td.number", task.run_s !== null && duration(task.run_s)),
    h("td.number", task.peak_memory_bytes ? size(task.peak_memory_bytes) : ""),
    h("td.soft.tight", where(task)),
    h("td.clipped", task.cause),
  );
}

function panel(app, { task, address, text, isCut, trouble }) {
  const stream = streamOf(app.route);
  const streams = [
    ["Output", "stdout"],
    ["Errors", "stderr"],
  ].map(([label, it]) => [label, app.linkWith({ stream: it }), it === stream]);
  const download = async () => {
    const href = URL.createObjectURL(await get(address, "blob"));
    h("a", { href, download: `${app.route.name}-${task.id}.${stream}.txt` }).click();
    URL.revokeObjectURL(href);
  };
  const nothing = task.attempts ? "It has printed nothing here." : "It has not run.";
  return h(
    "aside.panel",
    { role: "dialog", "aria-label": `Task ${task.id}`, tabindex: -1, "data-key": task.id, "data-takes-focus": true },
    h(
      "header.top",
      h("h2", task.name ?? `Task ${task.id}`),
      pill(task.state),
      h("a.button", { href: app.linkWith({ task: null, stream: null }), "data-on-escape": true }, "Close"),
    ),
    h("pre.command", task.command),
    figures([
      ...(task.name ? [["Task", String(task.id)]] : Object.entries(task.parameters)),
      ["Attempts", number(task.attempts)],
      task.cause && ["Cause", task.cause],
      task.run_s !== null && ["Time", duration(task.run_s)],
      task.peak_memory_bytes && ["Memory", size(task.peak_memory_bytes)],
      task.cluster && ["Where", where(task)],
    ]),
    h(
      "div.toolbar",
      choices("Stream", streams),
      text && h("button.quiet", { onclick: () => download().catch(app.complain) }, "Download"),
    ),
    isCut && h("p.soft", `This is the last ${size(TAIL_BYTES)}. The download has all of it.`),
    text ? h("div.log", { tabindex: 0 }, h("pre", text)) : h("p.nothing", trouble ?? nothing),
  );
}
