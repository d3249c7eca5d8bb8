"""The sections of a scenario. A new one needs a class here, and a line in `TABLES` or `LISTS`."""

# ruff: noqa: RUF009 - `key` is `dataclasses.field` under another name

from dataclasses import dataclass, field
from typing import Any

from fallow.formats.scenarios import values as read
from fallow.formats.scenarios.power_sections import NodePowerSection, PowerSection
from fallow.formats.scenarios.values import key
from fallow.model.distributions import Distribution
from fallow.model.limits import MAX_CORES, MAX_GENERATED_JOBS, MAX_NODES, MAX_TASKS
from fallow.policies.harvest import DEFAULT_CONTROLLER
from fallow.policies.scheduling.orders import ORDERS
from fallow.policies.scheduling.placement import FIRST_FIT, PLACEMENTS


@dataclass(frozen=True)
class PlatformSection:
    file: str | None = key("file", read.path)
    nodes: int | None = key("nodes", read.whole(1, MAX_NODES))
    cores_per_node: int | None = key("cores_per_node", read.whole(1, MAX_CORES))
    nodes_per_switch: int | None = key("nodes_per_switch", read.whole(1, MAX_NODES))
    events: str | None = key("events", read.path)
    core_memory_bytes: int | None = key("core_memory", read.positive_size)


@dataclass(frozen=True)
class WorkloadSection:
    file: str | None = key("file", read.path)
    from_s: float | None = key("from", read.duration)
    length_s: float | None = key("length", read.positive_duration)
    overrun: str = key("overrun", read.one_of("overrun rule", ("kill", "drop", "extend")), "kill")
    still_running: str = key("still_running", read.one_of("rule", ("skip", "keep")), "skip")
    columns: tuple[str, ...] | None = key("columns", read.names)
    time_format: str | None = key("time_format", read.text)
    timezone: str | None = key("timezone", read.text)


@dataclass(frozen=True)
class GeneratorSection:
    """The arrivals and sizes are those of Batsim's validation in Poquet's thesis (2017)."""

    jobs: int = key("jobs", read.whole(1, MAX_GENERATED_JOBS), 800)
    interarrival_s: Distribution = key("interarrival", read.durations, "weibull(2, 15s)")
    cores: Distribution = key("cores", read.numbers, "2^lognormal(0.25, 0.5)")
    run_s: Distribution = key("run_time", read.durations, "lognormal(70s, 1)")
    request_factor: Distribution = key("request_factor", read.numbers, "uniform(1.1, 3)")


@dataclass(frozen=True)
class SchedulerSection:
    policy: str = key("policy", read.text, "easy")
    order: str = key("order", read.one_of("order", ORDERS), "arrival")
    placement: str = key("placement", read.one_of("placement", PLACEMENTS), FIRST_FIT)
    priorities: dict[str, float] | None = key("priorities", read.numbers_by_name)
    ageing_s: float | None = key("ageing", read.positive_duration)
    # Every other key, for the policy's constructor.
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class DelaysSection:
    """The time that a real scheduler takes over each normal job."""

    submission_s: float = key("submission", read.duration, "0s")
    pass_s: float = key("pass", read.duration, "0s")
    start_s: float = key("start", read.duration, "0s")
    preemption_s: float = key("preemption", read.duration, "0s")
    cleanup_s: float = key("cleanup", read.duration, "0s")


@dataclass(frozen=True)
class ProtocolSection:
    """A scheduler in another process, which speaks Batsim's protocol."""

    socket: str = key("socket", read.text, required=True)
    timeout_s: float = key("timeout", read.positive_duration, "60s")
    dynamic_jobs: bool = key("dynamic_jobs", read.flag, False)
    acknowledges_jobs: bool = key("acknowledge_jobs", read.flag, False)
    forwards_profiles: bool = key("forward_profiles", read.flag, False)
    shares_hosts: bool = key("share_hosts", read.flag, False)
    config: str | None = key("config", read.text)


@dataclass(frozen=True)
class MetricsSection:
    slowdown_threshold_s: float = key("slowdown_threshold", read.positive_duration, "10s")


@dataclass(frozen=True)
class FailureSection:
    nodes: int | str | None = key("nodes", read.node_choice)
    at_s: float | None = key("at", read.duration)
    mean_interval_s: float | None = key("every", read.positive_duration)
    length_s: float | None = key("length", read.positive_duration)
    requeue: bool = key("requeue", read.flag, True)


@dataclass(frozen=True)
class ReservationSection:
    nodes: int | str | None = key("nodes", read.node_choice)
    at_s: float = key("at", read.duration, required=True)
    length_s: float = key("length", read.positive_duration, required=True)


@dataclass(frozen=True)
class HarvestSection:
    controller: str = key("controller", read.text, DEFAULT_CONTROLLER)
    cycle_s: float = key("cycle", read.positive_duration, "30s")
    notice_s: float = key("notice", read.duration, "0s")
    reference: tuple[tuple[float, float], ...] | None = key("reference", read.steps)
    victims: str = key("victims", read.one_of("victim rule", ("random", "youngest", "oldest", "placed")), "random")
    start_delay_s: float = key("start_delay", read.duration, "0s")
    is_behind_queue: bool = key("behind_queue", read.flag, False)
    launches_per_s: float | None = key("launches_per_second", read.number(1e-6, 1e9))
    speeds: tuple[float, ...] | None = key("node_speeds", read.each(read.number(1e-3, 1e3)))
    max_time_s: float | None = key("max_time", read.positive_duration)
    max_jobs: int | None = key("max_jobs", read.whole(1, MAX_CORES))
    max_waiting_jobs: int | None = key("max_waiting_jobs", read.whole(1, MAX_CORES))
    has_gantt: bool = key("gantt", read.flag, True)
    hides_jobs: bool = key("hide_jobs", read.flag, False)
    # Every other key, for the controller's constructor.
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NormalPartitionSection:
    nodes: int | None = key("nodes", read.whole(1, MAX_NODES))
    wait_s: float = key("wait", read.duration, "0s")


@dataclass(frozen=True)
class CampaignSection:
    name: str | None = key("name", read.text)
    tasks: int | str | None = key("tasks", read.whole_or("endless", 1, MAX_TASKS))
    duration_s: Distribution | None = key("duration", read.durations)
    durations_file: str | None = key("durations", read.path)
    spread: float = key("spread", read.number(0, 1), 0)
    shortest_s: float | None = key("shortest", read.positive_duration)
    longest_s: float | None = key("longest", read.positive_duration)
    cores: int = key("cores", read.whole(1, MAX_CORES), 1)
    checkpoint: bool = key("checkpoint", read.flag, False)
    read_bytes: int | None = key("read", read.size)
    write_bytes: int | None = key("write", read.size)
    expect_s: float | None = key("expect", read.positive_duration)
    size_error: float | None = key("size_error", read.number(0, 10))
    slots: int | None = key("slots", read.whole(1, MAX_CORES))
    priority: int = key("priority", read.whole(-1000, 1000), 0)
    weight: float = key("weight", read.number(1e-6, 1e6), 1)
    deadline_s: float | None = key("deadline", read.positive_duration)
    has_fallback: bool | None = key("fallback", read.flag)


@dataclass(frozen=True)
class FileServerSection:
    """The defaults are those of the NFS server on which CiGri's controllers were tested."""

    reference: float = key("reference", read.number(1e-3, 1e6), 3)
    threads: int = key("threads", read.whole(1, 1_000_000), 8)
    thread_bytes_per_s: float = key("thread_rate", read.rate, "18.6MB/s")
    background: tuple[tuple[float, float], ...] | None = key("background", read.steps_or_none)
    job_bytes_per_s: float | None = key("job_rate", read.rate)
    rivals_from_s: tuple[float, ...] | None = key("rivals", read.each(read.duration))


# `[name]` and `[[name]]` sections.
TABLES: dict[str, type] = {
    "platform": PlatformSection,
    "workload": WorkloadSection,
    "generator": GeneratorSection,
    "scheduler": SchedulerSection,
    "delays": DelaysSection,
    "protocol": ProtocolSection,
    "metrics": MetricsSection,
    "harvest": HarvestSection,
    "normal_partition": NormalPartitionSection,
    "file_server": FileServerSection,
    "power": PowerSection,
}
LISTS: dict[str, type] = {
    "failure": FailureSection,
    "reservation": ReservationSection,
    "campaign": CampaignSection,
    "node_power": NodePowerSection,
}
