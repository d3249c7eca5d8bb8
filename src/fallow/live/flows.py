"""Between a workflow's stored tasks and the driver: taking one up, and the order for each of its tasks."""

import time
from pathlib import Path

from fallow.engine.campaign import Campaign
from fallow.engine.engine import Engine
from fallow.engine.flows.campaign import FlowCampaign, Outline
from fallow.engine.flows.needs import FlowNeeds
from fallow.engine.state import Grant
from fallow.model.campaign import FlowSpec
from fallow.model.errors import InputError
from fallow.model.task_recipe import graph_of
from fallow.runner import records
from fallow.runner.records import Record
from fallow.store import files
from fallow.store.flows import StoredFlow
from fallow.store.results import ResultsWriter


def remove_results_of_predecessors(folder: Path, epoch: int) -> None:
    """Their task numbers mean other tasks. A later driver's file is not theirs, whatever this one believes."""
    for earlier in records.numbered(files.list_folder(folder), "results."):
        if earlier <= epoch:
            (folder / f"results.{earlier}").unlink(missing_ok=True)


def carry_over(campaign: Campaign, stored: StoredFlow, results: ResultsWriter) -> None:
    """Begin a new campaign with the results that still stand."""
    results.state.generation, results.state.output_folders = campaign.id, list(stored.output_folders)
    for result in stored.carried:
        results.add(result)
    campaign.restore({result["task"]: result.get("kept", ()) for result in stored.carried}, ())
    campaign.state.skipped = len(stored.carried)


def attach(engine: Engine, campaign: FlowCampaign, flow: FlowSpec, stored: StoredFlow, now_s: float) -> None:
    # Here, so that a driver of plain campaigns starts without the policies.
    from fallow.policies.workflow.choice import DEFAULT_SCHEDULER, FlowPolicyOptions, make_flow_policy

    deadline_s = None if flow.deadline is None else now_s + flow.deadline - time.time()
    options = FlowPolicyOptions(flow.scheduler or DEFAULT_SCHEDULER, "critical-path", is_elastic=deadline_s is not None)
    workflow = graph_of(campaign.state.name, stored.recipes, least_cores=campaign.state.terms.cores)
    needs = FlowNeeds(campaign, stored.recipes, engine.clusters)
    campaign.attach(Outline(workflow, needs, lambda: make_flow_policy(options), deadline_s))


def order_for(campaign: FlowCampaign, serial: int, grant: Grant) -> Record:
    if campaign.outline is None:
        raise InputError("its tasks cannot be read")
    workflow, needs = campaign.outline.workflow, campaign.outline.needs
    recipe, setback = needs.recipes[grant.task - 1], campaign.ready.setbacks.get(grant.task)
    history = (setback.stale, setback.checkpoint) if setback else ((),)
    readers = [len(workflow.files[file].readers) for file in workflow.writes[grant.task - 1]]
    return {
        "k": "run",
        "campaign": campaign.id,
        "orders": [(serial, grant.task, recipe.values, grant.need_s, grant.memory_bytes, recipe.outputs, *history)],
        "own": {
            "script": recipe.script,
            "arguments": recipe.arguments,
            "redirects_stdout": recipe.redirects_stdout,
            "cores": grant.cores,
            "gpus": grant.gpus,
            "time_s": needs.of(grant.task - 1).time_s or None,
            "task": {
                "after": grant.after,
                "input_values": recipe.input_values,
                "in_place": [position for position, path in enumerate(recipe.outputs) if path in recipe.in_place],
                "read": [position for position, count in enumerate(readers) if count],
                "kept": [(position, readers[position]) for position in (grant.kept.outputs if grant.kept else ())],
            },
        },
    }
