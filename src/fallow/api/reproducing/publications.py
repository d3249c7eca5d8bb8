"""The list of publications, and running one's experiment."""

import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from fallow.api.simulating.reports import check_plot_format, page_and_plots
from fallow.model.errors import InputError, unknown_name

if TYPE_CHECKING:
    from fallow.report.reproduction import Reproduction

Item = TypeVar("Item")

SOURCES = {
    "trace": "KTH-SP2-1996-2.1-cln.swf.gz and SDSC-SP2-1998-4.2-cln.swf.gz are in the Parallel Workloads Archive,"
    " https://www.cs.huji.ac.il/labs/parallel/workload/",
    "workflow": "Recorded workflows are at https://github.com/wfcommons/WfInstances",
}


@dataclass(frozen=True)
class Publication:
    name: str
    citation: str
    experiment: str
    takes: tuple[str, ...] = ()  # of SOURCES


PUBLICATIONS = {
    it.name: it
    for it in (
        Publication(
            "noura",
            "Noura, Integration of Scheduler Knowledge into CiGri Control Loop (2022)",
            "Models of a cluster from staircases of jobs, and feed-forward from the Gantt chart",
            ("trace",),
        ),
        Publication(
            "guilloteau",
            "Guilloteau, Richard, Robu and Rutten, Controlling the Injection of Best-Effort Tasks to Harvest Idle"
            " Computing Grid Resources (ICSTCC 2021)",
            "Five ways to harvest without overloading a file server",
        ),
        Publication(
            "benaissa",
            "Benaissa, Relationships between Scheduling and Autonomic Computing Techniques Applied to Parallel"
            " Computing Resource Management (2020)",
            "Schedulers as feedback loops: CiGri's PI, batches, data locality and elastic platforms",
            ("trace", "workflow"),
        ),
        Publication(
            "poquet",
            "Poquet, Simulation approach for resource management (thesis defence, 2017)",
            "What switching nodes off saves in energy, and costs in waiting",
            ("trace",),
        ),
        Publication(
            "park",
            "Park and Humphrey, Feedback-Controlled Resource Sharing for Predictable eScience",
            "Throttling programs so that they end at their deadlines",
        ),
    )
}


@dataclass(frozen=True)
class Given:
    """What an experiment runs on. Where it has no file, it generates a stand-in and says so."""

    traces: Sequence[Path] = ()
    workflows: Sequence[Path] = ()
    on_progress: Callable[[int, int], None] = lambda done, total: None

    def each(self, runs: Sequence[Item]) -> Iterator[Item]:
        for done, run in enumerate(runs):
            self.on_progress(done, len(runs))
            yield run


def publication_of(name: str) -> Publication:
    if name.lower() not in PUBLICATIONS:
        raise unknown_name("publication", name, PUBLICATIONS)
    return PUBLICATIONS[name.lower()]


def reproduce(
    publication: Publication, given: Given, out: str | os.PathLike[str] | None = None, plot_format: str = "png"
) -> "Reproduction":
    """Run its experiment. `out` is a page, or a folder for `report.html`, with the plots beside it."""
    from fallow.report.reproduction import write_reproduction

    check_plot_format(plot_format)
    for kind, files in (("trace", given.traces), ("workflow", given.workflows)):
        _check_files(publication, kind, files)
    if out is not None:
        # A folder that cannot be made is better refused before the work than after it.
        page_and_plots(Path(out))[1].mkdir(parents=True, exist_ok=True)
    found: Reproduction = importlib.import_module(f"{__package__}.{publication.name}").reproduce(given)
    if out is not None:
        write_reproduction(found, publication.citation, *page_and_plots(Path(out)), plot_format)
    return found


def _check_files(publication: Publication, kind: str, files: Sequence[Path]) -> None:
    if files and kind not in publication.takes:
        raise InputError(f"the experiment of {publication.name} takes no {kind}", "leave it out", path=f"--{kind}")
    names = [file.name for file in files]
    for file in files:
        if not file.is_file():
            cause = "this is not a file" if file.exists() else "there is no such file"
            raise InputError(cause, f"give --{kind} the path of one. {SOURCES[kind]}", path=file)
        if names.count(file.name) > 1:
            raise InputError(f"another {kind} has the same name", "give each once", path=file)
