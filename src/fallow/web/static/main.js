// The frame around the pages: it follows the address, keeps the data fresh, and says when it cannot.
//
// A page has `title(route)`, `load(route, app)` and `view(app, data)`. All that a page shows is chosen in the address,
// so that links and the Back button work.

import { campaign } from "./campaign.js";
import { cluster, clusters } from "./clusters.js";
import { h, update } from "./dom.js";
import { overview } from "./overview.js";
import { Lost, SignedOut, look, query, send, useKey } from "./server.js";
import { comparison, simulations } from "./simulations.js";
import { moment, sentence } from "./words.js";

const PERIOD_MS = 2000;
const DRIVER_START_MS = 5000;
// By the first part of the address: the page without a name, and the page with one.
const PAGES = {
  campaigns: [overview, campaign],
  clusters: [clusters, cluster],
  simulations: [simulations, comparison],
};

const root = h("div");
// What is on the screen, which stays there until the next page's data has come.
let shown = { route: null, data: null, error: null };
let lost = null;
let heardAt = Date.now() / 1000;
let complaint = "";
// By id, since when.
let eventsSeen = null;
let timer = null;
let latestLook = 0;
let focusBeforePanel = null;

const app = {
  session: null,
  route: null,
  events: [],
  isSteering: false,
  draw,
  refresh,

  reload() {
    app.route = parseRoute();
    refresh();
  },

  /** This page's address with some values changed; null removes one. */
  linkWith(changes) {
    const { base, values } = app.route;
    return (
      base + query({ ...Object.fromEntries([...values.keys()].map((name) => [name, values.getAll(name)])), ...changes })
    );
  },

  cardWidth: () => Math.min(1120, Math.max(280, document.documentElement.clientWidth)) - 74,

  async steer(method, address, body) {
    if (app.isSteering) return;
    [app.isSteering, complaint] = [true, ""];
    draw();
    await send(method, address, body).catch(app.complain);
    await refresh();
    app.isSteering = false;
    draw();
  },

  complain(error) {
    complaint = sentence(error.message);
    draw();
  },

  confirm(title, text, yes, no) {
    const answer = (kind, label, value) => h(`button${kind}`, { onclick: () => dialog.close(value) }, label);
    const dialog = h(
      "dialog",
      { "aria-label": title },
      h("h2", title),
      h("p", text),
      h("div.controls", answer("", no, ""), answer(".danger", yes, "yes")),
    );
    document.body.append(dialog);
    dialog.showModal();
    return new Promise((resolve) => {
      dialog.onclose = () => {
        dialog.remove();
        resolve(dialog.returnValue === "yes");
      };
    });
  },
};

export function start(session) {
  app.session = session;
  useKey(session.key);
  document.body.append(root);
  addEventListener("hashchange", app.reload);
  addEventListener("resize", draw);
  addEventListener("keydown", onKey);
  document.addEventListener("visibilitychange", refresh);
  app.reload();
  draw();
}

function parseRoute() {
  const [base, ...rest] = location.hash.split("?");
  const [, first, second = ""] = base.split("/");
  const section = Object.hasOwn(PAGES, first) ? first : "campaigns";
  const name = new URLSearchParams(`name=${second.replaceAll("+", "%2B")}`).get("name");
  return {
    base: base || "#/",
    section,
    name,
    page: PAGES[section][name ? 1 : 0],
    values: new URLSearchParams(rest.join("?")),
  };
}

async function refresh() {
  clearTimeout(timer);
  const [route, thisLook] = [app.route, ++latestLook];
  // A window that nobody sees asks for nothing.
  if (document.hidden && shown.route) return;
  const isLoaded = route.page.loadsOnce && shown.route === route;
  const [events, page] = await Promise.allSettled([
    look("/events"),
    isLoaded ? shown.data : route.page.load(route, app),
  ]);
  if (thisLook !== latestLook) return;
  lost = [events.reason, page.reason].find((error) => error instanceof Lost) ?? null;
  const isNewPage = !lost && shown.route?.base !== route.base;
  const hadPage = shown.route !== null;
  if (!lost) {
    heardAt = Date.now() / 1000;
    app.events = lasting(events.value ?? []);
    if (!isLoaded) shown = { route, data: page.value, error: page.reason };
  }
  draw();
  if (isNewPage && hadPage) {
    scrollTo(0, 0);
    (root.querySelector("[data-takes-focus]") ?? root.querySelector("main")).focus({ preventScroll: true });
  }
  if (!(lost instanceof SignedOut)) timer = setTimeout(refresh, route.page.periodMs ?? PERIOD_MS);
}

/** A campaign that was just submitted or resumed has no driver for a moment, which is no cause for alarm. */
function lasting(events) {
  const before = eventsSeen ?? new Map(events.map(({ id }) => [id, 0]));
  eventsSeen = new Map(events.map(({ id }) => [id, before.get(id) ?? Date.now()]));
  return events.filter(({ id, kind }) => kind !== "no_driver" || Date.now() - eventsSeen.get(id) > DRIVER_START_MS);
}

function draw() {
  const { route, data, error } = shown;
  const panelBefore = root.querySelector("[data-takes-focus]");
  // While the next page loads, the one before is drawn as of its own address.
  const content = !route
    ? h("p.nothing", lost ? "" : "Loading…")
    : error
      ? [
          h("h1", "This cannot be shown"),
          h("p", sentence(error.message)),
          h("p.after", h("a", { href: "#/" }, "Back to the campaigns")),
        ]
      : route.page.view({ ...app, route }, data);
  update(root, [
    masthead(),
    banner(),
    h("main", { tabindex: -1, "data-key": route?.base, class: lost && "stale" }, content),
  ]);
  const marks = lost ? "(no server) " : app.events.length ? `(${app.events.length}) ` : "";
  document.title = `${marks}${route ? `${route.page.title(route)} · ` : ""}fallow`;
  const panel = root.querySelector("[data-takes-focus]");
  if (panel && panel !== panelBefore) {
    focusBeforePanel = document.activeElement;
    panel.focus();
  } else if (panelBefore && !panel) {
    focusBeforePanel?.focus();
  }
}

function masthead() {
  const { owner, host, can_steer } = app.session;
  const links = Object.keys(PAGES).map((section) =>
    h("a", { href: `#/${section}`, "aria-current": section === app.route.section && "page" }, sentence(section)),
  );
  const furrows = h("path", { d: "M8 16l8-8M8 24L24 8M16 24l8-8" });
  return h(
    "header.masthead",
    h(
      "div",
      h(
        "a.brand",
        { href: "#/" },
        h("svg", { viewBox: "0 0 32 32", "aria-hidden": "true" }, h("rect", { width: 32, height: 32, rx: 7 }), furrows),
        "fallow",
      ),
      h("nav", { "aria-label": "Pages of the dashboard" }, links),
      h(
        "p.soft",
        h("span.account", `${owner}@${host}`),
        !can_steer && h("span", "read-only"),
        h(`span.key.live.is-${lost ? "failed" : "done"}`, lost ? "no server" : "live"),
      ),
    ),
  );
}

function banner() {
  const dismiss = () => {
    complaint = "";
    draw();
  };
  const message =
    lost instanceof SignedOut
      ? [
          h(
            "p",
            h("b", "The server has been restarted, or its token renewed. "),
            `This is how things stood at ${moment(heardAt)}.`,
          ),
          h("button", { onclick: () => location.reload() }, "Sign in again"),
        ]
      : lost
        ? h(
            "p",
            h("b", "Lost the server. "),
            `This is how things stood at ${moment(heardAt)}. Campaigns go on without it. Trying again…`,
          )
        : complaint && [h("p", complaint), h("button", { onclick: dismiss }, "Dismiss")];
  return h("div.banner", { role: "alert" }, message && h("div", message));
}

function onKey(event) {
  if (event.key === "Escape" && !document.querySelector("dialog")) root.querySelector("[data-on-escape]")?.click();
  const search = root.querySelector("input[type=search]");
  if (event.key === "/" && search && event.target.nodeName !== "INPUT") {
    event.preventDefault();
    search.focus();
  }
}
