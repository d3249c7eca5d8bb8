"""Several pretend clusters under one real driver. Those with `ssh` are reached by trips, over a link that can fail."""

import random
from collections import Counter
from dataclasses import asdict

from fallow.clusters.exchange import Read
from fallow.clusters.ssh.exchange import Call, RemoteReply, SshExchange, Surroundings
from fallow.model.cluster import ClusterUnavailable
from fallow.store.results import open_results
from support.background import Background
from support.bench import Bench
from support.world import World


class PretendLink(SshExchange):
    def __init__(self, world):
        self.world, self.surroundings, self.second_lane = world, None, self

    def look_around(self):
        self.carry([Read("/dev/null")])
        self.surroundings = Surroundings("me", "far", "/far", "ext4", "", self.world.site_text.encode("utf-16").hex())
        return self.surroundings

    def carry(self, operations, into=None):
        world, replies = self.world, [] if into is None else into
        world.calls["round trip"] += bool(operations)
        for operation in operations:
            if world.is_in("unplugged"):
                raise ClusterUnavailable("far cannot be reached")
            if isinstance(operation, Call):
                reply = RemoteReply(value=[])
            else:
                reply = RemoteReply(**asdict(world.files.perform([operation])[0]))
            # It has been done, and nobody hears of it.
            if world.happens("cut"):
                raise ClusterUnavailable("the connection was lost")
            replies.append(reply)
        return replies


class Grid(Background):
    """The driver's surroundings."""

    def __init__(self, worlds):
        self.worlds = worlds
        self.now_s = 1000.0
        super().__init__()

    def open_scheduler(self, settings):
        world = self.worlds[settings.name]
        scheduler = world.open_scheduler(settings)
        if settings.ssh:
            scheduler.exchange = PretendLink(world)
        return scheduler

    def advance(self, step_s):
        self.now_s += step_s
        for world in self.worlds.values():
            world.advance(step_s)

    def ring(self, bell):
        pass

    def monotonic_s(self):
        return self.now_s


class GridBench(Bench):
    """`big` is on this machine and `far` behind ssh, each with its own behaviour and `World` arguments."""

    def __init__(self, folder, big, far, seed=0, **shared):
        super().__init__(folder)
        self.big, self.far = (
            World(random.Random(f"{seed} {n}"), **{**shared, **it}) for n, it in enumerate((big, far))
        )
        self.far.site_text = ""
        self.world = Grid({"big": self.big, "far": self.far})
        self.add_cluster("big", settle="0s")
        self.add_cluster("far", settle="0s", ssh="far")

    def submit(self, name, count, **terms):
        super().submit(name, count, **{"clusters": ("big", "far"), **terms})

    def unplug(self, duration_s):
        self.far.spells["unplugged"] = self.world.now_s + duration_s

    def results(self, name):
        """By task, the cluster of each recorded success."""
        found = {}
        _, reader = open_results(self.home, self.home.campaigns / name, self.specs[name].id)
        for _, attempt in reader.records_from():
            if attempt["outcome"] == "done":
                found.setdefault(attempt["task"], []).append(attempt["cluster"])
        reader.close()
        return found

    def assert_one_result_each(self, name, count):
        results = self.results(name)
        assert {task: len(it) for task, it in results.items()} == dict.fromkeys(range(1, count + 1), 1)
        assert self.status(name).tasks.done == count
        return Counter(cluster for (cluster,) in results.values())
