"""A workflow in TOML or Python: what its steps expand to, and what is refused before anything runs."""

import pytest

import fallow
from fallow import Flow, Step
from fallow.api.flows.review import review
from fallow.formats.flows.fan_out import expand
from fallow.formats.flows.reading import read_workflow
from fallow.store.flows import StoredFlow


def parents_by_name(graph):
    names = [task.name for task in graph.tasks]
    return {name: sorted(names[it] for it in parents) for name, parents in zip(names, graph.parents, strict=True)}


def test_steps_fan_out_and_are_joined_by_files_patterns_folders_and_names(tmp_path):
    (tmp_path / "grid.csv").write_text("alpha;seed\nx;1\nx*;2\n")
    (tmp_path / "fits").mkdir()
    (tmp_path / "fits" / "left-over.json").touch()
    steps = [
        Step("index", "mkdir {output}", outputs="db/"),
        Step("fit", "fit {alpha} {input} {output}", table="grid.csv", inputs="./db/main", outputs="fits/{alpha}.json"),
        Step("check-{}", "true", values=["x", "x*"], inputs=["fits/{}.js?n"]),
        Step("plot", "true", product={"alpha": "x,", "seed": [1]}, after="fit[{alpha},{seed}]"),
        Step("merge", "cat {inputs}", inputs=[tmp_path / "fits" / "*.json"]),
        Step("pack", "tar c fits", inputs="fits"),
        Step("last", "true", after=["check-{}", "plot[x,1]"]),
    ]
    expanded = expand(Flow(steps, folder=tmp_path))
    fits = ["fit[x*,2]", "fit[x,1]"]
    assert parents_by_name(expanded.graph) == {
        "index": [],
        **dict.fromkeys(fits, ["index"]),  # noqa: RUF024
        "check-x": ["fit[x,1]"],
        "check-x*": ["fit[x*,2]"],
        "plot[x,1]": ["fit[x,1]"],
        "merge": fits,
        "pack": fits,
        "last": ["check-x", "check-x*", "plot[x,1]"],
    }
    commands = {it.name: it.command for it in expanded.recipes}
    assert commands["fit[x*,2]"] == "fit 'x*' db/main 'fits/x*.json'"
    assert commands["merge"] == "cat fits/x.json 'fits/x*.json'"


@pytest.mark.parametrize(
    ("run", "options", "movable"),
    [
        ("sort {input} > {output}", {}, {"from.txt", "to.txt"}),
        ("sort {input} > {output}", {"keep": True}, {"from.txt"}),
        ("sort from.txt > to.txt", {}, set()),
        ("join {input} {input.}.idx > {output}", {}, {"to.txt"}),
        ("cmp {input} from.txt > {output}", {}, {"to.txt"}),
        ("split {inputs} {output}", {"outputs": ["to.txt", "beside.txt"]}, {"from.txt"}),
    ],
)
def test_only_files_that_a_command_knows_through_placeholders_can_move(run, options, movable):
    (recipe,) = expand(Flow([Step("a", run, **{"inputs": "from.txt", "outputs": "to.txt", **options})])).recipes
    assert set(recipe.movable) == movable


@pytest.mark.parametrize(
    ("keep", "more", "is_made_again"),
    [
        (None, [], False),
        (True, [], True),
        (None, [Step("c", "wc made", after="a")], True),
        (None, [Step("c", "true", after="b")], False),
    ],
)
def test_a_file_that_went_with_its_node_is_made_again_once_the_folder_needs_it(keep, more, is_made_again, tmp_path):
    def expanded(keep, more):
        writer = Step("a", "make {output}", outputs="made", keep=keep)
        return expand(Flow([writer, Step("b", "use {input}", inputs="made", after="a"), *more], folder=tmp_path))

    results = {1: {"kept": [0]}, 2: {"task": 2}}
    found = review(expanded(keep, more), StoredFlow(expanded(None, []).recipes, {}), results)
    assert found.reasons.get(0) == ("its output made is missing" if is_made_again else None)


FIRST = '[[task]]\nname = "fit"\nrun = "touch ran"\noutputs = ["fit.json"]\n\n[[task]]\n'
SECOND = FIRST + 'name = "plot"\nrun = "true"\n'


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (SECOND + 'after = ["fir"]', 9, "unknown task 'fir'; did you mean 'fit'"),
        (SECOND + 'inputs = ["fit.jsn", "b", "c"]', 9, "'fit.jsn' of task 'plot' is missing.*b, c.*mean 'fit.json'"),
        (SECOND + 'inputs = ["*.csv"]', 9, r"'\*.csv' of task 'plot' is missing"),
        (SECOND + 'after = "plot"', 6, "cycle: plot -> plot"),
        (SECOND + 'inputs = "x"\noutputs = "x"', 6, "'x' is both its input and its output"),
        (SECOND + 'outputs = "./fit.json"', 6, "'fit' and 'plot' both write 'fit.json'"),
        (SECOND + 'range = "1-2"\noutputs = "one"', 6, r"'plot\[1\]' and 'plot\[2\]' both write"),
        (SECOND + "values = [1, 1]", 6, r"duplicate task name 'plot\[1\]'"),
        (SECOND + "values = []", 9, "no rows"),
        (SECOND + 'range = "1-1000000000000"', 9, "limit"),
        (SECOND + 'table = "none.csv"', 9, "none.csv: cannot be read"),
        (SECOND + 'outputs = ["{sample}.txt"]', 9, "does not fan out"),
        (SECOND + 'outputs = [".."]', 9, "has no name"),
        (SECOND + "outputs = [1]", 9, "not text"),
        (SECOND + 'ouputs = "a"', 9, "did you mean 'outputs'"),
        (SECOND + 'time = "30"', 9, "no unit"),
        (SECOND + "cores = 100000", 9, "more than any node of local"),
        (FIRST + 'name = "fit"\nrun = "true"', 7, r"duplicate task name 'fit' \(the first is on line 1\)"),
        (FIRST + 'name = "plot"', 6, "has no run"),
        (FIRST + 'name = "plot"\nrun = "cat {input}"', 8, "names no file"),
        (FIRST + 'name = "plot"\nrun = "echo {alhpa}"\nproduct = {alpha = [1]}', 8, "did you mean {alpha}"),
        (FIRST + 'name = "plot"\nrun = "echo $(({}))"\nvalues = ["a[$(id)]"]', 8, "no whole number"),
        ("env = 3\n" + SECOND, 1, "not a table of variables"),
        ('[task]\nname = "a"', 1, r"\[\[task\]\]"),
        ('name = "a"', 1, "no task"),
        ("[[task]]\nname = fit", 2, "not valid TOML"),
    ],
)
def test_a_fault_is_named_with_its_line_and_nothing_runs(text, line, words, tmp_path, home):
    (tmp_path / "flow.toml").write_text(text + "\n")
    with pytest.raises(fallow.InputError, match=words) as caught:
        fallow.run_flow(tmp_path / "flow.toml")
    assert (caught.value.path, caught.value.line) == (str(tmp_path / "flow.toml"), line)
    assert caught.value.remedy and not fallow.statuses() and not (tmp_path / "ran").exists()


def test_a_fault_in_python_names_its_step(home, tmp_path):
    with pytest.raises(fallow.InputError, match="step 'b': the input 'x' of task 'b' is missing"):
        fallow.run_flow(Flow([Step("a", "true"), Step("b", "true", inputs="x")], folder=tmp_path))
    with pytest.raises(fallow.InputError, match="--deadline needs to know how long 'a' takes"):
        fallow.run_flow(Flow([Step("a", "true")], folder=tmp_path), deadline="1h")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_show_and_simulate_read_toml_however_it_was_saved_and_need_no_inputs(encoding, tmp_path):
    text = SECOND + 'inputs = ["fit.json", "absent.csv"]\nexpect = "2m"\ncores = 2\n'
    (tmp_path / "pipeline").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    graph = read_workflow(tmp_path / "pipeline")
    assert parents_by_name(graph) == {"fit": [], "plot": ["fit"]}
    assert (graph.tasks[1].time_s, graph.tasks[1].cores) == (120, 2)
