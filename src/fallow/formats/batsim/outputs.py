"""Batsim's own output files, for the scripts that read them."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from math import inf
from operator import attrgetter
from pathlib import Path

from fallow.formats.job_rows import JOB_COLUMNS, job_line, rejected_line
from fallow.formats.writing import plain_number, replacing
from fallow.model.cores import CoreSet
from fallow.model.jobs import COMPLETED, KILLED, TIMED_OUT, Run, Schedule
from fallow.model.power_record import PowerRecord, Switch

BATSIM_FILES = (
    "out_jobs.csv",
    "out_schedule.csv",
    "out_machine_states.csv",
    "out_consumed_energy.csv",
    "out_pstate_changes.csv",
)
_STATES = ("sleeping", "switching_on", "switching_off", "idle", "computing")
# A time; `e` for an end, `p` for a power state or `s` for a start, which is also their order; and what it is of.
_Change = tuple[float, str, Run | Switch]


def has_our_batsim_files(folder: Path) -> bool:
    """Those that Batsim itself wrote have its version where ours say fallow."""
    return (folder / "out_schedule.csv").is_file() and b"\nfallow," in (folder / "out_schedule.csv").read_bytes()


def write_batsim_files(folder: Path, schedule: Schedule, power: PowerRecord | None, simulation_s: float) -> None:
    """`simulation_s` is the real time that the simulation took."""
    changes: list[_Change] = [(switch.time_s, "p", switch) for switch in power.switches] if power else []
    for run in schedule.runs:
        if run.end_s > run.start_s:
            changes += ((run.start_s, "s", run), (run.end_s, "e", run))
    changes.sort(key=lambda change: change[:2])
    hosts = _Hosts(schedule, power)
    states, energies, pstates = {}, [], [(0.0, nodes, pstate) for pstate, nodes in hosts.by_pstate().items()]
    for time_s, kind, what in changes:
        least_w = hosts.least_w
        hosts.follow(time_s, kind, what)
        states[time_s] = ",".join(str(hosts.counts[state]) for state in _STATES)
        is_request = isinstance(what, Switch) and not what.is_done
        energies.append((time_s, kind, least_w if is_request else hosts.least_w))
        if isinstance(what, Switch):
            pstates.append(
                (time_s, what.nodes, -1 - what.to_sleep if is_request else hosts.pstate(what.nodes.bounds[0]))
            )

    def write(name: str, header: str, lines: Iterable[str]) -> None:
        with replacing(folder / name) as file:
            file.write(header + "\n")
            file.writelines(lines)

    jobs = [job_line(run, power, schedule.metadata) for run in schedule.runs]
    write("out_jobs.csv", JOB_COLUMNS, [*jobs, *(rejected_line(job, schedule.metadata) for job in schedule.rejected)])
    totals = dict(sorted(_totals(schedule, power, hosts, simulation_s).items()))
    cells = (f"{value:.6f}" if isinstance(value, float) else str(value) for value in totals.values())
    write("out_schedule.csv", ",".join(totals), [",".join(cells) + "\n"])
    header = ",".join(["time", *(f"nb_{state}" for state in _STATES)])
    write("out_machine_states.csv", header, (f"{plain_number(time_s)},{row}\n" for time_s, row in states.items()))
    if power:
        write("out_consumed_energy.csv", "time,energy,event_type,wattmin,epower", _energy_lines(energies, power))
        lines = (f"{plain_number(time_s)},{nodes},{pstate}\n" for time_s, nodes, pstate in pstates)
        write("out_pstate_changes.csv", "time,machine_id,new_pstate", lines)


class _Hosts:
    """Each host's state, as the changes are gone through. Without a SimGrid file, pstate 0 is on and 1 is off."""

    def __init__(self, schedule: Schedule, power: PowerRecord | None) -> None:
        self._platform = platform = schedule.platform
        count = len(platform.nodes)
        self._first = [0] * count
        # For each host, what each pstate draws at the least load, and its sleep states.
        self._least_w: list[tuple[float, ...]] = [(0.0,)] * count
        self._sleeps: list[dict[int, tuple[int, int]]] = [{1: (2, 3)}] * count
        for model, kind in power.nodes.kinds if power else ():
            for node in platform.count_by_node(CoreSet.of_mask(kind)):
                self._least_w[node] = (model.idle_w, model.off_w, model.switching_off_w, model.switching_on_w)
        for node, host in enumerate(platform.network.hosts[:count] if platform.network else ()):
            if host.wattages:
                own, size = tuple(it.epsilon_w for it in host.wattages), len(host.wattages)
                self._first[node], self._least_w[node] = host.pstate, own + self._least_w[node][1:]
                self._sleeps[node] = host.sleep_states or {size: (size + 1, size + 2)}
        self._pstates, self._jobs, self._since_s = list(self._first), [0] * count, [0.0] * count
        self._states = ["sleeping" if it in own else "idle" for it, own in zip(self._first, self._sleeps, strict=True)]
        self.counts = Counter(self._states)
        self.least_w = sum(watts[pstate] for watts, pstate in zip(self._least_w, self._first, strict=True))
        # As in Batsim, up to each host's last change.
        self.times_s = dict.fromkeys(_STATES, 0.0)

    def pstate(self, node: int) -> int:
        return self._pstates[node]

    def by_pstate(self) -> dict[int, CoreSet]:
        numbered = list(enumerate(self._pstates))
        return {it: CoreSet.of(node for node, own in numbered if own == it) for it in sorted(set(self._pstates))}

    def follow(self, time_s: float, kind: str, what: Run | Switch) -> None:
        if isinstance(what, Run):
            for node in self._platform.count_by_node(what.cores):
                self._jobs[node] += 1 if kind == "s" else -1
                self._set(node, time_s, "computing" if self._jobs[node] else "idle", self._pstates[node])
            return
        for node in what.nodes:
            sleeps = self._sleeps[node]
            if what.is_done:
                usual = next(iter(sleeps)) if what.to_sleep else self._first[node]
                state = "sleeping" if what.to_sleep else "computing" if self._jobs[node] else "idle"
                self._set(node, time_s, state, usual if what.pstate is None else what.pstate)
            elif what.to_sleep:
                self._set(node, time_s, "switching_off", next(iter(sleeps.values()))[0])
            elif self._pstates[node] in sleeps:
                self._set(node, time_s, "switching_on", sleeps[self._pstates[node]][1])

    def _set(self, node: int, time_s: float, state: str, pstate: int) -> None:
        self.times_s[self._states[node]] += time_s - self._since_s[node]
        self.counts[self._states[node]] -= 1
        self.counts[state] += 1
        self.least_w += self._least_w[node][pstate] - self._least_w[node][self._pstates[node]]
        self._states[node], self._pstates[node], self._since_s[node] = state, pstate, time_s


def _energy_lines(rows: Iterable[tuple[float, str, float]], power: PowerRecord) -> Iterator[str]:
    """For the span in which energy is counted."""
    last_s = last_j = 0.0
    for time_s, kind, least_w in rows:
        if time_s <= power.end_s and (position := bisect_right(power.readings, time_s, key=attrgetter("time_s"))):
            reading = power.readings[position - 1]
            spent_j = power.before_j + reading.spent_j + reading.power_w * (time_s - reading.time_s)
            mean_w = f"{(spent_j - last_j) / (time_s - last_s):.6f}" if time_s > last_s else "NA"
            yield f"{time_s:.6f},{spent_j:.6f},{kind},{least_w:.6f},{mean_w}\n"
            last_s, last_j = time_s, spent_j


def _totals(schedule: Schedule, power: PowerRecord | None, hosts: _Hosts, simulation_s: float) -> dict[str, object]:
    runs = [run for run in schedule.runs if not run.lost_attempt]
    jobs, states = len(runs) + len(schedule.rejected), Counter(run.state for run in runs)
    requests = [switch for switch in power.switches if not switch.is_done] if power else []
    joules = 0.0
    if power and power.readings:
        last = power.readings[-1]
        joules = last.spent_j + last.power_w * (power.end_s - last.time_s)
    totals: dict[str, object] = {
        "batsim_version": "fallow",
        "consumed_joules": joules,
        "makespan": float(max((run.end_s for run in runs), default=0)),
        "nb_computing_machines": len(schedule.platform.nodes),
        "nb_grouped_switches": len(requests),
        "nb_jobs": jobs,
        "nb_jobs_finished": len(runs),
        "nb_jobs_killed": states[KILLED] + states[TIMED_OUT],
        "nb_jobs_rejected": len(schedule.rejected),
        "nb_jobs_success": states[COMPLETED],
        "nb_machine_switches": sum(len(switch.nodes) for switch in requests),
        "scheduling_time": schedule.scheduling_s,
        "simulation_time": simulation_s,
        "success_rate": states[COMPLETED] / (jobs or inf),
        "time_unavailable": 0.0,
    }
    for name, values in (
        ("waiting_time", [run.start_s - run.job.submit_s for run in runs]),
        ("turnaround_time", [run.end_s - run.job.submit_s for run in runs]),
        ("slowdown", [(run.end_s - run.job.submit_s) / (run.end_s - run.start_s or 1e-5) for run in runs]),
    ):
        totals |= {f"max_{name}": float(max(values, default=0)), f"mean_{name}": sum(values) / (jobs or inf)}
    return totals | {f"time_{state}": time_s for state, time_s in hosts.times_s.items()}
