// Pieces that several pages show.

import { h } from "./dom.js";
import { path, query } from "./server.js";
import { counted, moment, number, rounded, sentence } from "./words.js";

export const campaignLink = (name, values = {}) => path`#/campaigns/${name}` + query(values);
export const pill = (state, text = state) => h(`span.pill.is-${state}`, text);

/** Messages put commands between backticks. */
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

export function section(title, aside, ...content) {
  return h("section", { "data-key": title }, h("header", h("h2", title), aside), content);
}

export function figures(pairs) {
  return h(
    "dl.figures",
    pairs.filter(Boolean).map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );
}

/** Columns are names; one that ends in "#" holds numbers. */
export function table(columns, rows) {
  const heads = columns.map((name) =>
    h(name.endsWith("#") ? "th.number" : "th", { scope: "col" }, name.replace(/#$/, "")),
  );
  return h("div.scrolls", h("table", h("thead", h("tr", heads)), h("tbody", rows)));
}

/** Links of which one is the current choice: [label, address, isCurrent]. */
export function choices(label, options) {
  const links = options.map(([text, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "true" }, text));
  return h("nav.choices", { "aria-label": label }, links);
}

/** Shares of a whole, side by side: [class, amount]. A small one still shows. */
export function bar(shares, whole, label) {
  let end = 0;
  const pieces = shares
    .filter(([, amount]) => amount > 0)
    .map(([kind, amount]) => {
      const width = Math.max(0.4, (100 * amount) / whole);
      const x = Math.min(end, 100 - width);
      end = x + width;
      return h(`rect.is-${kind}`, { x: `${x}%`, width: `${width}%`, height: "100%" });
    });
  return h("svg.bar", { role: "img", "aria-label": label }, pieces);
}

export function progress({ tasks }) {
  const shares = ["done", "failed", "running", "cancelled"].map((state) => [state, tasks[state]]);
  return bar(shares, tasks.total, `${number(tasks.done)} of ${counted(tasks.total, "task")} done`);
}

export const key = (kind, ...label) => h(`span.key.is-${kind}`, label);

export function advice(title, text, commands) {
  return h(
    "div.card.advice",
    h("h2", title),
    h("p", text),
    commands.map(([what, command]) => [h("p.soft", what), h("pre", command)]),
  );
}

export function eventList(app, events, { namesCampaign }) {
  const items = events.map((event) => {
    const close = () => app.steer("DELETE", path`/campaigns/${event.campaign}/events/${event.id}`);
    const isFailure = event.kind === "failures";
    const link = campaignLink(event.campaign, isFailure ? { state: "failed" } : {});
    return h(
      `li.event.is-${isFailure || event.kind === "damage" ? "failed" : "paused"}`,
      { "data-key": event.id },
      h(
        "div",
        h("p", namesCampaign ? [h("a", { href: link }, event.campaign), " ", event.message] : sentence(event.message)),
        event.remedy && !isFailure && h("p.soft", withCode(sentence(event.remedy))),
        isFailure &&
          event.stderr_tail.trim() &&
          h("p.soft.clipped", h("code", event.stderr_tail.trim().split("\n").at(-1))),
      ),
      event.can_close && app.session.can_steer && h("button.quiet", { onclick: close }, "Dismiss"),
    );
  });
  return h("ul.card.rows", items);
}

export function decisionTable(decisions, { namesCluster }) {
  if (!decisions.length) return h("p.card.nothing", "No controller has decided anything yet.");
  const rows = decisions.map(({ since, cycles, tasks_done, tasks_preempted, last }) => {
    const { reference, output, input, signals } = last;
    const named = Object.entries({ reference, output, input, ...signals }).filter(([, value]) => value !== null);
    const acts = [
      last.cores_submitted > 0 && `asked for ${counted(last.cores_submitted, "core")}`,
      last.bundles_drained > 0 && `drained ${counted(last.bundles_drained, "bundle")}`,
    ];
    return h(
      "tr",
      h(
        "td.tight",
        moment(since),
        h("div.soft", [namesCluster && last.cluster, counted(cycles, "cycle")].filter(Boolean).join(", ")),
      ),
      h(
        "td.tight",
        `${number(last.normal_cores)} normal, ${number(last.running_cores)} harvested, ${number(last.idle_cores)} idle`,
        last.waiting_cores > 0 && `, ${number(last.waiting_cores)} in the queue`,
        last.load !== null && h("div", `file server ${rounded(last.load)} ${last.load_unit}`),
        h(
          "div.soft",
          `${counted(last.tasks_ready, "task")} ready, ${number(tasks_done)} done, ${number(tasks_preempted)} preempted`,
        ),
      ),
      h("td.tight", sentence(acts.filter(Boolean).join(", ") || "no change"), h("div.soft", last.controller)),
      h(
        "td.wide",
        sentence(last.reason || "the controller gave no reason"),
        h("div.soft", named.map(([name, value]) => `${name} ${rounded(value)}`).join(", ")),
      ),
    );
  });
  return h("div.card", table(["When", "Saw", "Decided", "Why"], rows));
}
