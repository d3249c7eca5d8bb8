"""The folder of a validation: the experiment, and a file for each real run."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from fallow.formats.text import open_text
from fallow.formats.writing import replacing
from fallow.model.errors import InputError
from fallow.model.limits import MAX_PLAYED_CORES
from fallow.model.validation import FORMAT_VERSION, Experiment, Play

EXPERIMENT_FILE, RESULT_FILE, FIT_FILE = "experiment.json", "validation.json", "fitted.toml"

Stored = TypeVar("Stored")


class _Versioned(msgspec.Struct):
    version: int


def workload_folder(folder: Path, workload: int) -> Path:
    """`workload` counts from 0, and folders from 1."""
    return folder / f"workload-{workload + 1}"


def play_path(folder: Path, workload: int, run: int) -> Path:
    return workload_folder(folder, workload) / f"real-{run}.json"


def check_is_free(folder: Path) -> None:
    """Refuse a folder that has something to lose, or where nothing could be kept."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError("this is in use", "give --out a new or empty folder", path=folder)
    above = next(it for it in (folder.absolute(), *folder.absolute().parents) if it.exists())
    if not above.is_dir() or not os.access(above, os.W_OK):
        raise InputError("nothing can be written here", "give --out another folder", path=folder)


def check_is_free_for_a_log(folder: Path) -> None:
    """An earlier comparison with a log may be replaced, since it took nothing of a cluster."""
    if (folder / EXPERIMENT_FILE).exists() or not (folder / "recorded").is_dir():
        check_is_free(folder)


def write(path: Path, record: Experiment | Play) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.encode(record).decode() + "\n")


def read_experiment(folder: Path) -> Experiment:
    path, remedy = folder / EXPERIMENT_FILE, "make one with fallow validate --cluster NAME"
    if not path.is_file():
        raise InputError("this is not the folder of a validation", remedy, path=folder)
    if _read(path, _Versioned, remedy).version > FORMAT_VERSION:
        raise InputError("this was written by a newer fallow", "upgrade fallow", path=path)
    experiment = _read(path, Experiment, remedy)
    jobs = [job for workload in experiment.workloads for job in workload.jobs]
    measured = {(it.program, it.cores) for it in experiment.profiles}
    if not jobs or not max(job.cores for job in jobs) <= experiment.cores <= MAX_PLAYED_CORES:
        raise InputError("its jobs do not fit its nodes", remedy, path=path)
    if any((job.program or measured) and (job.program, job.cores) not in measured for job in jobs):
        raise InputError("a job has no profile", remedy, path=path)
    return experiment


def read_play(folder: Path, experiment: Experiment, workload: int, run: int) -> Play | None:
    """None if it has not been played."""
    path = play_path(folder, workload, run)
    if not path.exists():
        return None
    remedy = "remove it, and play it again with --resume"
    play = _read(path, Play, remedy)
    if [job.cores for job in play.jobs] != [job.cores for job in experiment.workloads[workload].jobs]:
        raise InputError("this is not a run of its workload", remedy, path=path)
    if any(job.end_s <= job.start_s for job in play.jobs):
        raise InputError("a job ends before it starts", remedy, path=path)
    return play


def _read(path: Path, kind: type[Stored], remedy: str) -> Stored:
    with open_text(path) as text:
        try:
            return msgspec.json.decode(text.read(), type=kind)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise InputError(f"this file is damaged ({error})", remedy, path=path) from None
