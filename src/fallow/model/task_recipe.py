"""What one task of a workflow does, in the form that is stored and sent to runners."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from fallow.model.workflow import FlowTask, Workflow, build_workflow


class Needs(Struct, frozen=True, omit_defaults=True, gc=False):
    """A task gets the larger of each of these and its campaign's."""

    cores: int = 1
    gpus: int = 0
    memory_bytes: int = 0
    time_s: float = 0.0  # 0: no limit
    retries: int = 0


class TaskRecipe(Struct, omit_defaults=True, kw_only=True):
    """Paths are normalised, and start from the workflow's folder if they lie inside it."""

    name: str
    step: str
    command: str  # with the values written in, for people to read
    script: str  # names FALLOW_VALUE_n for `values`, FALLOW_OUTPUT_n for `outputs`, and "$@" for `arguments`
    values: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()  # one that lies in another task's output folder is given as that folder
    outputs: tuple[str, ...] = ()  # standard output first, if it is redirected
    redirects_stdout: bool = False
    # Outputs that the command writes under their own names, and not through a placeholder.
    in_place: tuple[str, ...] = ()
    # Inputs and outputs that the command knows only through placeholders, so that they may lie on a node's own disk.
    movable: tuple[str, ...] = ()
    input_values: tuple[int, ...] = ()  # which of `values` are the paths of inputs
    needs: Needs = Needs()
    expect_s: float | None = None
    output_bytes: int | None = None

    @property
    def work(self) -> tuple[object, ...]:
        """What decides its result, apart from its inputs' content and the tasks in `after`."""
        return self.script, self.values, self.arguments, self.redirects_stdout, frozenset(self.inputs), self.outputs


def graph_of(
    name: str,
    recipes: Sequence[TaskRecipe],
    path: str | None = None,
    lines: Mapping[str, int | None] | None = None,
    least_cores: int = 1,
) -> Workflow:
    """`lines` are those of the steps in the file at `path`."""
    tasks = [
        FlowTask(
            it.name,
            it.command,
            max(it.needs.cores, least_cores),
            it.expect_s,
            it.after,
            it.inputs,
            it.outputs,
            () if it.output_bytes is None else (it.output_bytes,) * len(it.outputs),
            it.step,
            lines[it.step] if lines else None,
        )
        for it in recipes
    ]
    return build_workflow(name, tasks, path)
