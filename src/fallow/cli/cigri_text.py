"""CiGri's documents in the layout of its commands, which people's scripts pick apart."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Document = Mapping[str, Any]

_LETTERS = {"in_treatment": "R", "paused": "P", "cancelled": "C", "terminated": "T"}
_COLUMNS = (("Campaign id", 11), ("Name", 19), ("User", 16), ("Submission time", 19), ("S", 2), ("Progress", 8))
_BAR_WIDTH = 40


def _date(campaign: Document) -> str:
    return time.strftime("%Y-%m-%d %H-%M-%S", time.localtime(campaign["submission_time"]))


def _progress(campaign: Document) -> str:
    done, total = campaign["finished_jobs"], campaign["total_jobs"]
    return f"{done}/{total} ({100 * done // max(total, 1)}%)"


def fields(document: Document, indent: int = 2) -> Iterator[str]:
    for key, value in document.items():
        shown = "" if value is None else str(value).lower() if isinstance(value, bool) else value
        yield f"{' ' * indent}{key}: {shown}".rstrip()


def campaign_table(campaigns: Sequence[Document], *, has_header: bool) -> Iterator[str]:
    rows = [[title for title, _ in _COLUMNS], ["-" * width for _, width in _COLUMNS]] if has_header else []
    for it in campaigns:
        state = _LETTERS[it["state"]] + "e" * it["has_events"]
        rows.append(
            [str(it["id"]), " ".join(it["name"].split())[:19], it["user"][:16], _date(it), state, _progress(it)]
        )
    for row in rows:
        yield " ".join(cell.ljust(width) for cell, (_, width) in zip(row, _COLUMNS, strict=True)).rstrip()


def campaign(campaign: Document, stats: Document) -> Iterator[str]:
    def scaled(key: str, factor: float, pattern: str) -> str | None:
        return None if stats[key] is None else pattern.format(stats[key] * factor)

    yield f"Campaign: {campaign['id']}"
    state = campaign["state"] + " (events)" * campaign["has_events"]
    named = {"Name": campaign["name"], "User": campaign["user"], "Date": _date(campaign), "State": state}
    yield from fields(named | {"Progress": _progress(campaign), "Fallow name": campaign["fallow_name"], "Stats": None})
    yield from fields(
        {
            **{key: scaled(key, 1, "{:.2f}") for key in ("average_jobs_duration", "stddev_jobs_duration")},
            "jobs_throughput": scaled("jobs_throughput", 3600, "~{:.0f} jobs/h"),
            "remaining_time": scaled("remaining_time", 1 / 3600, "~{:.1f} hours"),
            **{key: scaled(key, 100, "{:.1f} %") for key in ("failures_rate", "resubmit_rate")},
        },
        indent=4,
    )
    yield "  Clusters:"
    for cluster in campaign["clusters"].values():
        yield f"    {cluster['cluster_name']}:"
        yield from fields({key: value for key, value in cluster.items() if key != "cluster_name"}, indent=6)


def tasks(items: Sequence[Document], *, has_header: bool) -> Iterator[str]:
    if has_header:
        yield "  Jobs:"
    for it in items:
        cells = (it[key] for key in ("cigri_job_id", "remote_id", "state", "cluster", "name", "parameters"))
        yield f"    {it['id']}: " + ",".join("" if cell is None else str(cell) for cell in cells)


def events(items: Sequence[Document]) -> Iterator[str]:
    if not items:
        yield "No events."
    for it in items:
        job = f" of job {it['job_id']}" if it["job_id"] else ""
        cluster = f" on {it['cluster_name']}" if it["cluster_name"] else ""
        yield f"{it['id']}: ({it['state']}) {it['code']}{job} at {it['date_open']}{cluster}"
        yield from (f"  {line}" for line in it["message"].splitlines())


def usage(usage: Document, *, has_bar: bool) -> str:
    if "error" in usage:
        return f"  no answer: {usage['error']}"
    total, used, ours = (usage[key] for key in ("max_resources", "used_resources", "used_by_cigri"))
    others_width, used_width = (round(_BAR_WIDTH * cores / max(total, 1)) for cores in (used - ours, used))
    bar = f"[{('#' * others_width).ljust(used_width, '+'):{_BAR_WIDTH}}] " if has_bar else ""
    return f"  {bar}{total} cores: {used - ours} taken, {ours} ours, {total - used} idle"
