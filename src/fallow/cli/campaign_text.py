"""A campaign's status, put into words."""

import shlex
import sys
import time
from collections.abc import Sequence

import msgspec

from fallow.cli.output import EXIT_FAILED, say, show, show_json
from fallow.model.cycle import Cycle, runs_alike
from fallow.model.status import CampaignStatus
from fallow.model.units import counted, format_duration

_TAIL_LINES, _TAIL_WIDTH = 4, 160


def counts_line(status: CampaignStatus) -> str:
    tasks = status.tasks
    parts = [f"{tasks.done:,} of {tasks.total:,} done" + (f" ({status.skipped:,} skipped)" if status.skipped else "")]
    parts += [
        f"{count:,} {word}" for word in ("failed", "running", "waiting", "cancelled") if (count := getattr(tasks, word))
    ]
    return ", ".join(parts)


def pace_line(status: CampaignStatus) -> str:
    parts = []
    if rate := status.tasks_per_s:
        per, factor = ("s", 1) if rate >= 1 else ("min", 60) if rate >= 1 / 60 else ("h", 3600)
        parts.append(f"{rate * factor:,.{0 if rate * factor >= 10 else 1}f} tasks/{per}")
    if status.time_left_s is not None:
        parts.append(f"about {format_duration(max(1, round(status.time_left_s)))} left")
    if not status.has_ended:
        parts.append(f"{counted(status.cores_held, 'core')} held")
    if status.preemptions or not status.has_ended:
        parts.append(counted(status.preemptions, "preemption"))
    if status.has_ended and status.core_hours >= 0.01:
        parts.append(f"{status.core_hours:,.2f} core-hours")
    return ", ".join(parts)


def report(status: CampaignStatus) -> str:
    name = shlex.quote(status.name)
    lines = [f"{status.name}: {status.state}", f"  {counts_line(status)}"]
    if pace := pace_line(status):
        lines.append(f"  {pace}")
    if status.why:
        lines.append(f"  Waiting because {status.why}")
    if status.driver and not status.has_ended:
        lines.append(f"  Driver: {status.driver}")
    lines += [f"  Note: {notice}" for notice in status.notices]
    lines += [f"  Hint: {suggestion}" for suggestion in status.suggestions]
    for group in status.failures:
        examples = ", ".join(map(str, group.names or group.tasks)) + (", ..." if group.count > len(group.tasks) else "")
        which = f"{'tasks' if group.count > 1 else 'task'} {examples}"
        lines += ["", f"{counted(group.count, 'task')} failed: {group.cause} ({which})"]
        lines += [f"  | {line[:_TAIL_WIDTH]}" for line in group.stderr_tail.strip().splitlines()[-_TAIL_LINES:]]
    if status.failures:
        lines += ["", f"See all of one with `fallow logs {name} {status.failures[0].tasks[0]} --stderr`."]
        lines.append(f"Run the failed tasks again with `fallow retry {name}`.")
    if status.state == "paused":
        lines.append(f"Go on with `fallow resume {name}`.")
    return "\n".join(lines)


def decisions_text(cycles: Sequence[Cycle], last: int) -> str:
    lines = []
    for run in runs_alike(cycles)[-last:]:
        cycle = run[-1]
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run[0].time))
        named = {"reference": cycle.reference, "output": cycle.output, "input": cycle.input, **cycle.signals}
        lines += [
            f"{when}  {cycle.cluster}, {cycle.controller}" + (f" ({len(run)} cycles alike)" if run[1:] else ""),
            f"  saw:     {counted(cycle.total_cores, 'core')}: {cycle.normal_cores:,} normal, "
            f"{cycle.running_cores:,} harvested, {cycle.idle_cores:,} idle; {cycle.waiting_cores:,} more in the queue",
            f"           tasks: {cycle.tasks_ready:,} could start, {sum(it.tasks_done for it in run):,} done, "
            f"{sum(it.tasks_preempted for it in run):,} preempted",
            f"  decided: {cycle.reason or 'the controller gave no reason'}",
        ]
        if signals := ", ".join(f"{name} {value:.4g}" for name, value in named.items() if value is not None):
            lines.append(f"           {signals}")
    return "\n".join(lines)


def show_status(status: CampaignStatus, as_json: bool) -> None:
    if as_json:
        show_json(msgspec.to_builtins(status))
    else:
        show(report(status))


def show_accepted(status: CampaignStatus, as_json: bool) -> None:
    """The name alone on standard output, for scripts."""
    if as_json:
        show_status(status, as_json)
    else:
        show(status.name)
    name, counts = shlex.quote(status.name), status.tasks
    done = f", of which {counts.done:,} done" if counts.done else ""
    say(f"Accepted {counted(counts.total, 'task')}{done}. Follow with `fallow status {name}` or `fallow wait {name}`.")


def conclude(status: CampaignStatus, as_json: bool) -> None:
    """The end of `run` and `wait`."""
    if as_json and status.state != "done":
        say(report(status))
    show_status(status, as_json)
    if status.state != "done":
        sys.exit(EXIT_FAILED)
    if not as_json:
        name = shlex.quote(status.name)
        say(f"Read the output with `fallow logs {name}`, or export a table with `fallow results {name}`.")
