"""The real driver, with its real files, on a pretend cluster."""

import random

from msgspec.structs import replace

import fallow
from fallow.live.driver import Driver
from fallow.model.campaign import CampaignSpec, Recipe, Terms
from fallow.store import campaigns, clusters, requests
from fallow.store.home import Home
from fallow.store.lease import Lease, Superseded
from fallow.store.requests import Request
from fallow.store.task_list import write_part
from support.world import World


def succeeds_in(run_s):
    return lambda order, node: (run_s, "done")


class Bench:
    """FALLOW_HOME must name `folder`."""

    def __init__(self, folder, behaviour=None, seed=0, settings=(), **world):
        self.world = World(random.Random(seed), behaviour or succeeds_in(5), **world)
        self.home = Home(folder, folder)
        self.home.prepare()
        self.site_file = folder / "site.toml"
        self.epoch = 0
        self.driver = None
        self.specs = {}
        self.add_cluster("big", **dict(settings))

    def add_cluster(self, name, **settings):
        clusters.write(self.home, name, {"kind": "pretend", "cycle": "10s", "settle": "90s", **settings})

    def submit(self, name, count, hints=None, **terms):
        folder = self.home.campaigns / name
        folder.mkdir()
        part = write_part(folder, (([str(task)], hints and hints[task - 1]) for task in range(1, count + 1)))
        recipe = Recipe(command="work {}", columns=("",), folder="/")
        terms = Terms(**{"clusters": ("big",), **terms})
        self.specs[name] = CampaignSpec(
            id=f"id-{name}", name=name, revision=1, submitted=0, recipe=recipe, terms=terms, parts=(part,)
        )
        campaigns.write_spec(folder, self.specs[name])
        self.ask("resume", name)

    def revise(self, name, **terms):
        spec = self.specs[name]
        self.specs[name] = replace(spec, revision=spec.revision + 1, terms=replace(spec.terms, **terms))
        campaigns.write_spec(self.home.campaigns / name, self.specs[name])

    def ask(self, action, name, task=0):
        requests.send(self.home, Request(action, name, self.specs[name].id, task))

    def new_driver(self, is_tick=False):
        self.epoch += 1
        lease = Lease.seize(self.home, self.epoch)
        if lease is None:
            raise Superseded("another got there first")
        return Driver(self.home, lease, self.world, str(self.site_file), is_tick=is_tick)

    def step(self, step_s=1.0):
        self.driver = self.driver or self.new_driver()
        self.world.advance(step_s)
        self.driver.step(is_rung=True)
        self.world.finish_background()

    def tick(self):
        self.driver, driver = None, self.new_driver(is_tick=True)
        driver.step(is_rung=True)
        while driver.is_busy:
            self.world.finish_background()
            driver.step(is_rung=True)
        driver.publish()
        return driver.has_work

    def run_for(self, duration_s, step_s=1.0):
        for _ in range(round(duration_s / step_s)):
            self.step(step_s)

    def run_to_the_end(self, step_s=1.0, most_s=20_000):
        """Returns how long it took."""
        started_s = self.world.now_s
        self.step(step_s)
        while self.driver.has_work:
            assert self.world.now_s - started_s < most_s, [status.why for status in fallow.statuses()]
            self.step(step_s)
        return self.world.now_s - started_s

    def status(self, name):
        if self.driver is not None:
            self.driver.publish()
        return fallow.status(name)
