"""Bring the engine's campaign in line with its files: a new revision, or a rebuild from its results after damage."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fallow.engine.campaign import Campaign, describe
from fallow.engine.engine import Engine
from fallow.engine.state import Failure
from fallow.model.campaign import CampaignSpec, Outcome
from fallow.runner import records
from fallow.runner.worklist import EPILOGUE
from fallow.store import campaigns, files
from fallow.store.journal import ResultsState
from fallow.store.results import ResultsReader
from fallow.store.task_list import TaskList


def bring_up_to_date(engine: Engine, spec: CampaignSpec, tasks: TaskList, now_s: float) -> Campaign:
    known = engine.campaigns.get(spec.id)
    known_total, first, new_parts = 0 if known is None else known.state.total, 0, []
    # Read before anything changes, since reading can fail.
    for index, part in enumerate(spec.parts):
        if first >= known_total:
            new_parts.append((part.count, tasks.hints(index)))
        first += part.count
    campaign = engine.set_terms(spec.id, spec.name, spec.terms, now_s, is_flow=spec.flow is not None)
    for count, hints in new_parts:
        engine.add_tasks(campaign, count, hints)
    campaign.state.revision = spec.revision
    return campaign


def rebuild(
    engine: Engine, spec: CampaignSpec, tasks: TaskList, folder: Path, results: ResultsState, damage: str, now_s: float
) -> None:
    """Every sound result stands, and every other task is ready again. The campaign's bundles are given up."""
    if (old := engine.campaigns.get(spec.id)) is not None:
        # The journal may not know all that they were granted, so their receipts cannot be trusted.
        for bundle in list(engine.bundles.values()):
            if bundle.state.cluster in old.state.terms.all_clusters or bundle.counts.get(spec.id):
                bundle.drain()
                engine.receipts.close(bundle, now_s)
        engine.remove(old)
    campaign = bring_up_to_date(engine, spec, tasks, now_s)
    epochs = sorted(records.numbered(files.list_folder(folder), "results."))
    results.segments = [(f"results.{epoch}", _whole_lines_bytes(folder / f"results.{epoch}")) for epoch in epochs]
    results.generation = files.unique_name()
    results.damage = f"{damage}; the sound results were kept, and the other tasks run again"
    done: dict[int, Sequence[int]] = {}
    used: set[str] = set()
    failures: Counter[int] = Counter()
    last_failures: dict[int, Failure] = {}
    reader = ResultsReader(folder, results.segments)
    for _, attempt in reader.records_from():
        task, outcome = attempt["task"], attempt["outcome"]
        if task == EPILOGUE:
            continue
        last_failures.pop(task, None)
        used.add(attempt["cluster"])
        campaign.state.preemptions += Outcome(outcome).is_preemption
        if outcome in (Outcome.DONE, Outcome.SKIPPED):
            done[task] = attempt.get("kept", ())
        elif outcome in (Outcome.FAILED, Outcome.TIMEOUT):
            failures[task] += 1
            if failures[task] > spec.terms.retries:
                cause = describe(outcome, attempt.get("exit_code"), attempt.get("cause", ""))
                last_failures[task] = Failure(task, cause, attempt.get("stderr_tail", ""))
    reader.close()
    campaign.restore(done, [failure for task, failure in last_failures.items() if task not in done])
    status = campaigns.read_status(folder, spec.id)
    if status is None or not status.has_ended:
        campaign.state.epilogues_due = used
    if status is not None:
        campaign.state.is_cancelled = status.state == "cancelled"
        campaign.state.paused_by = status.paused_by


def _whole_lines_bytes(path: Path) -> int:
    """The file's length without a torn last line, which the next record would otherwise be glued to."""
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - 1_000_000))
        return start + file.read().rfind(b"\n") + 1
