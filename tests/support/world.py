"""A pretend cluster for the real driver: a scheduler, a network file system and runners, all on a pretend clock."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from fallow.clusters.base import Scheduler
from fallow.clusters.exchange import MakeFolder, Put, Read, Remove, Reply, Write
from fallow.model.cluster import (
    ClusterRules,
    ClusterUnavailable,
    ClusterView,
    Fate,
    JobState,
    Node,
    Submission,
    TaggedJob,
)
from fallow.runner import records
from fallow.runner.mailbox import bundle_folder
from fallow.runner.worklist import END_MARGIN_S, Worklist
from support.background import Background


class Files:
    """What a runner writes may show late, and half a line at a time."""

    def __init__(self, world):
        self.world = world
        self.data = {}
        self.folders = set()
        self.written = {}  # by folder: the names that the driver has written
        self.hidden = {}  # path: (offset, shows_at_s) for each late write

    def append(self, path, data, delay_s):
        content = self.data.setdefault(path, bytearray())
        if delay_s:
            offset = len(content) + self.world.random.randrange(len(data))
            self.hidden.setdefault(path, []).append((offset, self.world.now_s + delay_s))
        content += data

    def perform(self, operations):
        return [self._perform(operation) for operation in operations]

    def _perform(self, operation):
        path = operation.path
        if isinstance(operation, Read):
            if path not in self.data:
                return Reply(error=f"{path}: no such file", is_missing=True)
            late = [offset for offset, at_s in self.hidden.get(path, ()) if at_s > self.world.now_s]
            return Reply(bytes(self.data[path][operation.offset : min(late, default=None)]))
        self.world.at_any_point()
        if isinstance(operation, Remove):
            self.folders.discard(path)
            self.written.pop(path, None)
            for name in [name for name in self.data if name == path or name.startswith(path + "/")]:
                del self.data[name]
        elif isinstance(operation, MakeFolder):
            self.folders.add(path)
        elif path.rpartition("/")[0] not in self.folders:
            return Reply(error=f"{path}: no such folder", is_missing=True)
        elif isinstance(operation, Put):
            self.data.setdefault(path, bytearray())
        elif isinstance(operation, Write):
            folder, _, name = path.rpartition("/")
            self.written.setdefault(folder, set()).add(name)
            is_full = self.world.is_in("full")
            data = operation.data[: self.world.random.randrange(len(operation.data))] if is_full else operation.data
            self.data.setdefault(path, bytearray())[operation.offset : operation.offset + len(data)] = data
            if is_full:
                return Reply(error=f"{path}: No space left on device")
        return Reply()


@dataclass
class Job:
    id: str
    launch: object
    state: JobState = JobState.WAITING
    fate: Fate | None = None
    node: str | None = None
    runner: "Runner | None" = None
    not_before_s: float = 0.0
    forgotten_s: float = float("inf")
    starts: int = 0


class Runner:
    """The real rule for what may start, around pretend processes."""

    def __init__(self, world, job):
        self.world, self.job = world, job
        self.folder = bundle_folder(job.launch.folder, job.launch.tag)
        request = job.launch.request
        self.worklist = Worklist(request.cores, request.memory_bytes, request.gpus)
        self.running = {}
        self.born_s = self.busy_s = self.beat_s = world.now_s
        self.time_s = request.time_s
        self.frozen_until_s = 0.0
        self.epoch = self.offset = 0
        self.number = next(n for n in itertools.count() if f"{self.folder}/receipts.{n}" not in world.files.data)
        self.is_alive = self.folder in world.files.folders
        if self.is_alive:
            self.post(records.header("hello", node=job.node, left_s=self.time_s))
            if self.number:
                self.leave("lost")

    def post(self, receipt):
        receipt["at_s"] = self.world.now_s - self.born_s
        self.world.files.append(
            f"{self.folder}/receipts.{self.number}", records.encode(receipt), self.world.lateness_s()
        )

    def step(self):
        world, now_s = self.world, self.world.now_s
        if now_s < self.frozen_until_s or world.is_in("full"):
            return
        if self.folder not in world.files.folders:
            self.die()
            return
        self.read_orders()
        for serial, (order, ends_s, outcome) in list(self.running.items()):
            if now_s >= ends_s or self.worklist.must_stop(order):
                self.end(serial, outcome if now_s >= ends_s else "stopped")
        left_s = self.time_s - (now_s - self.born_s)
        if left_s < END_MARGIN_S:
            self.leave("cut")
            return
        while order := self.worklist.next_order(now_s, left_s):
            self.worklist.start(order, now_s)
            self.post({"k": "start", "serial": order.serial, "task": order.task})
            run_s, outcome = world.started(order, self)
            self.running[order.serial] = order, now_s + run_s, outcome
        if released := self.worklist.take_released():
            self.post({"k": "release", "serials": released})
        if now_s - self.beat_s >= 15:
            self.beat_s = now_s
            self.post({"k": "beat"})
        if self.running:
            self.busy_s = now_s
        elif self.worklist.is_draining or now_s - self.busy_s > self.job.launch.runner_settings["linger_s"]:
            self.leave("finished")

    def read_orders(self):
        files = self.world.files
        names = [name for name in files.written.get(self.folder, ()) if f"{self.folder}/{name}" in files.data]
        epoch = max(records.numbered(names, "orders."), default=0)
        if epoch > self.epoch:
            self.epoch, self.offset = epoch, 0
        orders, used, _ = records.decode_all(
            bytes(self.world.files.data.get(f"{self.folder}/orders.{self.epoch}", b"")[self.offset :])
        )
        self.offset += used
        self.worklist.receive(orders, self.world.now_s)

    def end(self, serial, outcome):
        """A number in place of the outcome is an exit code."""
        outcome, exit_code = ("failed", outcome) if isinstance(outcome, int) else (outcome, int(outcome != "done"))
        order, _, _ = self.running.pop(serial)
        self.worklist.end(order, outcome)
        run_s = self.world.ended(order, outcome)
        times = {"started": self.world.now_s - run_s, "run_s": run_s}
        self.post({"k": "end", "serial": serial, "outcome": outcome, "exit_code": exit_code, **times})

    def leave(self, outcome):
        for serial in list(self.running):
            self.end(serial, outcome)
        self.post({"k": "bye", "why": outcome})
        self.is_alive = False

    def die(self):
        for order, _, _ in self.running.values():
            self.world.ended(order, "lost")
        self.running.clear()
        self.is_alive = False
        if self.folder in self.world.files.folders and self.world.random.random() < 0.5:
            torn = records.encode({"k": "end", "serial": 1, "outcome": "done", "exit_code": 0, "run_s": 1})[:-9]
            self.world.files.append(f"{self.folder}/receipts.{self.number}", torn, 0)


class PretendScheduler(Scheduler):
    def __init__(self, settings, world):
        super().__init__(settings, world.files)
        self.world = world

    def poll(self, known):
        world = self.world
        world.calls["poll"] += 1
        if world.is_in("down"):
            raise ClusterUnavailable("the controller is down")
        nodes = [
            Node(
                name,
                world.cores,
                world.idle_cores(name),
                8 << 30,
                world.free_bytes(name),
                is_asleep=name in world.asleep,
            )
            for name in world.nodes
        ]
        listed = [job for job in world.jobs if world.now_s < job.forgotten_s]
        if world.empty_listings:
            world.empty_listings -= 1
            listed = []
        jobs = [TaggedJob(job.launch.tag, job.id, job.state, job.fate, job.node) for job in listed]
        stranger = TaggedJob("fallow-00000000-stranger", "0", JobState.RUNNING)
        return ClusterView(nodes, [*jobs, stranger], ClusterRules(max_time_s=world.max_time_s))

    def start(self, launch):
        world = self.world
        world.calls["submit"] += 1
        world.at_any_point()
        if world.is_in("down"):
            return Submission(launch.tag, error="unable to contact the controller")
        if world.is_in("limit"):
            return Submission(launch.tag, error="QOSMaxSubmitJobPerUserLimit", is_refused=True)
        for _ in range(1 + world.happens("duplicate job")):
            world.jobs.append(Job(str(next(world.job_ids)), launch))
        job = world.jobs[-1]
        if world.happens("job forgotten"):
            job.state, job.forgotten_s = JobState.ENDED, 0.0
        world.at_any_point()
        if world.happens("reply lost"):
            return Submission(launch.tag, error="Socket timed out on send/recv operation")
        return Submission(launch.tag, job.id)

    def cancel(self, jobs):
        self.world.calls["cancel"] += 1
        assert all(job.id != "0" for job in jobs), "another home's job was touched"
        for job in self.world.jobs:
            if not self.world.is_in("down") and job.id in {it.id for it in jobs}:
                self.world.end_job(job, Fate.CANCELLED, "preempted")

    def job_script(self, launch):
        return ""


@dataclass
class World(Background):
    """Also the driver's surroundings. Without `chances`, nothing goes wrong."""

    random: object
    behaviour: object  # from an order and a node to the attempt's length and outcome
    nodes: tuple = ("n1", "n2", "n3")
    cores: int = 4
    max_time_s: float = 3600.0
    chances: dict = field(default_factory=dict)
    now_s: float = 1000.0

    def __post_init__(self):
        self.files = Files(self)
        self.jobs = []
        self.placed = {}  # by node and id: the jobs that have started there
        self.job_ids = itertools.count(1)
        self.busy_cores = dict.fromkeys(self.nodes, 0)  # by normal jobs
        self.asleep = set()
        self.spells = {}
        self.empty_listings = 0
        super().__init__()
        self.calls = Counter()
        self.happened = Counter()
        self.at_any_point = lambda: None
        self.log = []  # (time, campaign, task, node) of each start
        self.running = {}
        self.running_counts = Counter()
        self.succeeded = set()
        self.most_running = Counter()

    def open_scheduler(self, settings):
        return PretendScheduler(settings, self)

    def ring(self, bell):
        pass

    def monotonic_s(self):
        return self.now_s

    def happens(self, fault):
        has_happened = fault in self.chances and self.random.random() < self.chances[fault]
        self.happened[fault] += has_happened
        return has_happened

    def is_in(self, spell):
        return self.now_s < self.spells.get(spell, 0.0)

    def lateness_s(self):
        return self.random.uniform(1, 60) if self.happens("late receipt") else 0.0

    def started(self, order, runner):
        key = order.campaign["name"], order.task
        assert key not in self.succeeded, f"{key} started after it had succeeded"
        assert key not in self.running, f"{key} runs twice at once"
        self.running[key] = self.now_s
        self.running_counts[key[0]] += 1
        self.log.append((self.now_s, *key, runner.job.node))
        self.most_running[key[0]] = max(self.most_running[key[0]], self.running_counts[key[0]])
        self.most_running["*"] = max(self.most_running["*"], len(self.running))
        return self.behaviour(order, runner.job.node)

    def ended(self, order, outcome):
        key = order.campaign["name"], order.task
        if outcome == "done":
            self.succeeded.add(key)
        self.running_counts[key[0]] -= 1
        return self.now_s - self.running.pop(key)

    def live_jobs(self, node=None):
        jobs = self.jobs if node is None else self.placed.get(node, {}).values()
        return [job for job in jobs if job.state is not JobState.ENDED and node in (None, job.node)]

    def idle_cores(self, node):
        used = self.busy_cores[node] + sum(job.launch.request.cores for job in self.live_jobs(node))
        return 0 if node in self.asleep else max(0, self.cores - used)

    def free_bytes(self, node):
        return (8 << 30) - sum(job.launch.request.memory_bytes for job in self.live_jobs(node))

    def end_job(self, job, fate, outcome=None):
        """With an outcome the runner gets a signal; without, it is killed."""
        runner = job.runner
        if runner is not None and runner.is_alive:
            can_speak = outcome and not self.is_in("full") and self.now_s >= runner.frozen_until_s
            runner.leave(outcome) if can_speak and runner.folder in self.files.folders else runner.die()
        if job.state is not JobState.ENDED:
            job.state, job.fate = JobState.ENDED, fate
            job.forgotten_s = self.now_s + (0 if self.happens("no history") else 300)

    def advance(self, step_s):
        self.now_s += step_s
        self._inject_faults()
        for job in self.live_jobs():
            request = job.launch.request
            if job.state is JobState.SUSPENDED and self.now_s >= job.runner.frozen_until_s:
                job.state = JobState.RUNNING
            if job.state is JobState.WAITING and self.now_s >= job.not_before_s and not self.is_in("down"):
                choices = [request.node] if request.node else [it for it in self.nodes if it not in request.avoid]
                assert not self.asleep.intersection(choices), "a bundle would wake a sleeping node"
                for node in choices:
                    if self.idle_cores(node) >= request.cores and self.free_bytes(node) >= request.memory_bytes:
                        job.state, job.node = JobState.RUNNING, node
                        self.placed[node] = {it.id: it for it in (*self.live_jobs(node), job)}
                        job.runner = Runner(self, job)
                        break
            if job.state is JobState.RUNNING:
                if job.runner.is_alive:
                    job.runner.step()
                if not job.runner.is_alive:
                    self.end_job(job, Fate.EXITED)

    def _inject_faults(self):
        for spell in ("down", "limit", "full", "state full"):
            if self.happens(spell):
                self.spells[spell] = self.now_s + self.random.uniform(5, 70)
        if not self.is_in("listing") and self.happens("empty listing"):
            self.empty_listings, self.spells["listing"] = 3, self.now_s + 600
        if self.happens("normal jobs"):
            self.busy_cores[self.random.choice(self.nodes)] = self.random.randrange(self.cores + 1)
        for job in self.live_jobs():
            if job.state is not JobState.RUNNING:
                continue
            is_in_the_way = (
                self.busy_cores[job.node] + sum(it.launch.request.cores for it in self.live_jobs(job.node)) > self.cores
            )
            if is_in_the_way or self.happens("preemption"):
                self.end_job(job, Fate.PREEMPTED, self.random.choice(["preempted", None]))
            elif self.happens("requeue"):
                job.runner.die()
                job.state, job.node, job.runner = JobState.WAITING, None, None
                job.not_before_s = self.now_s + self.random.uniform(0, 120)
            elif self.happens("suspension"):
                job.state = JobState.SUSPENDED
                job.runner.frozen_until_s = self.now_s + 400
            elif self.happens("runner stopped"):
                job.runner.frozen_until_s = self.now_s + self.random.choice([20, 400])
            elif self.happens("runner killed"):
                self.end_job(job, Fate.EXITED)
            elif self.happens("node down"):
                self.end_job(job, Fate.NODE_FAILED)
            elif self.happens("scancel"):
                self.end_job(job, Fate.CANCELLED, "preempted")
