// Saved simulations: a list to choose from, and one or several side by side.

import { h } from "./dom.js";
import { advice, section, table } from "./parts.js";
import { get, path, query } from "./server.js";

const LISTED = ["Controller", "Jobs", "Utilisation", "Mean wait", "Useful", "Wasted", "Energy"];
const chosen = new Set();
// By name: an image's address, null if the plot has nothing to show, or an Error.
let plots = new Map();

const compareLink = (name) => `#/simulations/compare${query({ name })}`;

export const simulations = {
  title: () => "Simulations",
  // Looking through folders is work for a file server.
  loadsOnce: true,
  load: () => get("/simulations"),

  view(app, { folder, items }) {
    const again = h("button", { onclick: app.reload }, "Look again");
    if (!items.length) {
      const text = `None is saved under ${folder}. To look elsewhere, start the server with --simulations DIR.`;
      return [
        h("header.top", h("h1", "Simulations"), h("div.controls", again)),
        advice("No simulations yet", text, [
          ["Replay a cluster's log, and save the result", "fallow simulate site.swf --out runs/easy"],
          [
            "Again with another scheduler, to compare",
            "fallow simulate site.swf --set scheduler.policy=fcfs --out runs/fcfs",
          ],
        ]),
      ];
    }
    const columns = LISTED.filter((label) => items.some(({ figures }) => label in figures));
    const names = items.map(({ name }) => name).filter((name) => chosen.has(name));
    const rows = items.map(({ name, figures }) => {
      const onchange = () => {
        if (!chosen.delete(name)) chosen.add(name);
        app.draw();
      };
      return h(
        "tr",
        { "data-key": name },
        h("td", h("input", { type: "checkbox", "aria-label": `Compare ${name}`, checked: chosen.has(name), onchange })),
        h("td.wide", h("a", { href: compareLink(name) }, name)),
        columns.map((label) => h("td.tight", figures[label]?.split(/, | \(/)[0] ?? "–")),
      );
    });
    const link = { href: names.length > 1 && compareLink(names), "aria-disabled": names.length < 2 && "true" };
    return [
      h("header.top", h("h1", "Simulations"), h("div.controls", again, h("a.button", link, "Compare"))),
      h("p.soft.terms", `Saved under ${folder}. Open one, or tick several to compare them.`),
      h("div.card", table(["", "Simulation", ...columns], rows)),
    ];
  },
};

export const comparison = {
  title: ({ values }) => values.getAll("name").join(", "),
  loadsOnce: true,

  async load({ values }, app) {
    const names = query({ name: values.getAll("name") });
    const found = await get(`/simulations/comparison${names}`);
    drawPlots(app, found.plots, names);
    return found;
  },

  view(app, found) {
    const sideBySide = (rows) =>
      h(
        "div.card",
        table(
          ["", ...found.names.map((it) => `${it} `)],
          rows.map(([label, ...cells]) =>
            h(
              "tr",
              h("th", { scope: "row" }, label),
              cells.map((it) => h("td.wide", it)),
            ),
          ),
        ),
      );
    const drawn = found.plots
      .filter(({ name }) => plots.get(name))
      .map(({ name, title, caption }) => {
        const plot = plots.get(name);
        const image = plot instanceof Error ? h("p.nothing", plot.message) : h("img.plot", { src: plot, alt: title });
        return section(title, null, h("div.card.chart", image, h("p.soft", caption)));
      });
    return [
      h("h1", found.names.length > 1 ? `${found.names.length} simulations compared` : found.names[0]),
      sideBySide(found.figures),
      found.notes.map((note) => h("p.soft.after", note)),
      drawn,
      plots.size < found.plots.length && h("p.soft.after", { role: "status" }, "Drawing the plots…"),
      h("details", h("summary", "All settings"), sideBySide(found.settings)),
    ];
  },
};

async function drawPlots(app, wanted, names) {
  for (const old of plots.values()) if (typeof old === "string") URL.revokeObjectURL(old);
  const [own, route] = [(plots = new Map()), app.route];
  for (const { name } of wanted) {
    if (route !== app.route) return;
    const address = path`/simulations/plots/${name}` + names;
    own.set(
      name,
      await get(address, "blob").then(
        (png) => (png.size ? URL.createObjectURL(png) : null),
        (error) => error,
      ),
    );
    app.draw();
  }
}
