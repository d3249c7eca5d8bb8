"""The saved simulations under one folder, to be listed, compared and drawn. No path outside it can be named."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from fallow.formats.run_folder import RESULT_FILE, SCENARIO_FILE
from fallow.formats.saved_format import refuse_newer_simulation
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_COMPARED_RUNS

if TYPE_CHECKING:
    from fallow.report.runs import SavedRun

# The folder may be a whole home, on a file server that others share.
MOST_DEPTH, MOST_FOLDERS, _MOST_ENTRIES = 3, 2000, 50_000
# Matplotlib's settings are global.
_drawing = threading.Lock()


class SavedSimulation(Struct, frozen=True):
    name: str  # its folder, from the shelf's
    figures: dict[str, str]


class Plot(Struct, frozen=True):
    name: str
    title: str
    caption: str


class Comparison(Struct, frozen=True):
    """Each row is a label, then a value for each simulation."""

    names: list[str]
    figures: list[list[str]]
    settings: list[list[str]]
    notes: list[str]
    plots: list[Plot]


class Shelf:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).resolve()
        if not self.folder.is_dir():
            raise InputError("this is not a folder", "name one that holds the results of simulations", path=folder)

    def simulations(self) -> list[SavedSimulation]:
        from fallow.report.figures import headline_figures
        from fallow.report.runs import read_result

        found = []
        for name, folder in self._folders().items():
            try:
                refuse_newer_simulation(folder)
                found.append(SavedSimulation(name, headline_figures(read_result(folder / RESULT_FILE))))
            except (InputError, OSError):
                continue
        return found

    def compare(self, names: Sequence[str]) -> Comparison:
        from fallow.report.document import SECTIONS, figure_rows, setting_rows

        runs = self._runs(names)
        notes = list(dict.fromkeys(note for run in runs for note in run.result["notes"]))
        plots = [Plot(section.name, section.title, section.caption) for section in SECTIONS]
        return Comparison(list(names), figure_rows(runs), setting_rows(runs), notes, plots)

    def plot(self, names: Sequence[str], plot: str) -> bytes | None:
        """A PNG, or None if these simulations have nothing to show in it."""
        from fallow.report.document import SECTIONS, period_of
        from fallow.report.drawing import house_style, image_bytes

        sections = {section.name: section for section in SECTIONS}
        if plot not in sections:
            raise unknown_name("plot", plot, sections)
        runs = self._runs(names)
        with _drawing, house_style():
            figure = sections[plot].draw(runs, period_of(runs, None, None))
            return None if figure is None else image_bytes(figure, "png")

    def _runs(self, names: Sequence[str]) -> "list[SavedRun]":
        if not 1 <= len(names) <= MAX_COMPARED_RUNS:
            raise InputError(f"1 to {MAX_COMPARED_RUNS} simulations can be compared, not {len(names)}")
        folders = self._folders()
        for name in set(names) - folders.keys():
            raise unknown_name("simulation", name, folders)
        paths = tuple(folders[name] for name in names)
        for path in paths:
            refuse_newer_simulation(path)
        return _loaded(paths, tuple((path / RESULT_FILE).stat().st_ctime_ns for path in paths))

    def _folders(self) -> dict[str, Path]:
        """By name, nearest first. Links, hidden folders and simulations that hold a link are passed over."""
        found, queue, looks, entries_left = {}, deque([(self.folder, 0)]), 0, _MOST_ENTRIES
        while queue and looks < MOST_FOLDERS and entries_left > 0:
            (folder, depth), looks = queue.popleft(), looks + 1
            try:
                with os.scandir(folder) as listing:
                    entries = [entry for entry, _ in zip(listing, range(MOST_FOLDERS), strict=False)]
            except OSError:
                continue
            entries_left -= len(entries)
            is_simulation = {RESULT_FILE, SCENARIO_FILE} <= {entry.name for entry in entries}
            if is_simulation and not any(entry.is_symlink() for entry in entries):
                found[str(folder.relative_to(self.folder))] = folder
            if depth < MOST_DEPTH:
                inner = (it for it in entries if it.is_dir(follow_symlinks=False) and not it.name.startswith("."))
                queue.extend(sorted((Path(entry.path), depth + 1) for entry in inner))
        return found


@lru_cache(maxsize=1)
def _loaded(folders: tuple[Path, ...], versions: tuple[int, ...]) -> "list[SavedRun]":
    """A comparison's plots are asked for one after the other."""
    from fallow.report.runs import load_runs

    return load_runs(folders)
