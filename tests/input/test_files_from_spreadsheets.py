"""What hands and spreadsheets do to a table gives the clean table's values, or a message that names it."""

import pytest

from fallow import InputError
from fallow.formats.flows.reading import read_workflow
from fallow.formats.recordings import read_recording
from fallow.formats.tables import from_table
from fallow.formats.tariffs import read_tariff
from fallow.formats.toml import read_toml
from fallow.formats.workloads import read_platform, read_workload
from fallow.model.settings import whole_number
from fallow.report.runs import load_runs
from fallow.simulation import simulate

BODY = "0.5,1,x\n2,7,y\n3,9,z\n"
SACCT = "JobID;NCPUS;Submit;Start;End;Timelimit\n{};{};1710324000;1710324060;1710324540;{}\n"
JOB = "1 0 5 100 4 -1 -1 4 200 -1 1 3 1 -1 1 -1 -1 -1"


@pytest.fixture
def saved(tmp_path):
    def saved(text, encoding="utf-8"):
        (tmp_path / "file").write_text(text, encoding)
        return tmp_path / "file"

    return saved


def alphas(path, **options):
    table = from_table(path, ["alpha"], **options)
    return [row[table.columns.index("alpha")] for _, row in table.rows]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("m/s,-,\n" + BODY, "file:2: the row under the header seems to give units, such as 'm/s'"),
        ("[furlong],,(name)\n" + BODY, "file:2: .* units"),
        ("kg,,text\n0.5,1,x\n", "file:2: .* units"),
        (BODY + "Total,17,\n", "file:5: the last row seems to give totals"),
        (BODY + "#4,1,w\n", "file:5: the row begins with #"),
    ],
)
def test_a_row_that_is_no_data_never_becomes_a_task(saved, rows, message):
    with pytest.raises(InputError, match=message):
        alphas(saved("alpha,seed,note\n" + rows))


@pytest.mark.parametrize(
    "values",
    [["None", "5", "10"], ["auto", "1", "2"], ["m", "s", "kg"], ["mean", "max", "sum"], ["#f00", "#0f0", "red"]],
)
@pytest.mark.parametrize("seeds", [["1", "2", "3"], ["a", "b", "c"]])
def test_data_that_resembles_such_a_row_stays(saved, values, seeds):
    rows = "".join(f"{value},{seed}\n" for value, seed in zip(values, seeds, strict=True))

    assert alphas(saved("alpha,seed\n" + rows)) == values


def test_a_table_in_markdown(saved):
    assert alphas(saved("| alpha | seed |\n|---|:---:|\n| 0.5 | 1 |\n| 2 | 7 |\n")) == ["0.5", "2"]


def test_grouped_numbers_with_a_decimal_comma(saved):
    assert alphas(saved("alpha;n\n0,5;1\n1.500,25;2\n"), decimal_comma="convert") == ["0.5", "1500.25"]
    assert read_recording(saved("u;y\n1;0,5\n2;1.500\n"), {}).outputs == [0.5, 1500]
    with pytest.raises(InputError, match="decimal comma or a thousands separator"):
        alphas(saved("alpha;n\n12,000;1\n"))


@pytest.mark.parametrize("spelling", ["2024-03-{}", "{}/03/2024", "3/{}/2024", "{}.03.2024", "Mar {}, 2024"])
@pytest.mark.parametrize("clock", ["", " 00:00"])
def test_a_tariffs_dates_in_any_spelling(saved, spelling, clock):
    text = f"time;price\n{spelling.format(12)}{clock};1.5\n{spelling.format(13)}{clock};2\n"

    assert read_tariff(saved(text), "price", epoch_s=1_710_201_600) == ((0, 1.5), (86400, 2))


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_workload, SACCT.format(1, "2.048", "10:00"), "file:2: '2.048' seems to have a thousands separator"),
        (read_workload, SACCT.format("1.0", 4, "10:00"), "file:2: every job id has a dot"),
        (read_workload, SACCT.format(1, 4, "0.020833"), "file:2: '0.020833' is not a duration"),
        (read_workload, f"{JOB[:-3]}\n{JOB[:-3]}\n", "file:1: the line has 17 fields"),
        (read_workload, f"{JOB} 7\n{JOB}\n", "file:2: the line has 18 fields, and those above have 19"),
        (read_workload, '// ours\n{"jobs": []}', "file:1: not valid JSON"),
        (read_platform, "n1|all|32|128.000|(null)\n", "file:1: '128.000' seems to have a thousands separator"),
        (read_toml, "a =\xa01\n", "file:1: .* invisible character U\\+00A0"),
        (read_toml, 'a = "C:\\data"\n', "file:1: .* double each backslash"),
        (lambda path: read_tariff(path, "price", 0), "time,price\n1/2/2024,1\n", "file:2: .* day or the month first"),
    ],
)
def test_what_is_in_doubt_is_named(saved, read, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(text))


def test_xml_in_the_encoding_that_it_declares(saved):
    jobs = '<adag>\n<job id="é"/><job id="è"/></adag>'

    workflow = read_workflow(saved('<?xml version="1.0" encoding="ISO-8859-1"?>' + jobs, "latin-1"))

    assert [task.name for task in workflow.tasks] == ["é", "è"]
    with pytest.raises(InputError, match="file:2: not valid XML"):
        read_workflow(saved(jobs, "latin-1"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text + text.splitlines(keepends=True)[-1], "added or removed"),
        (lambda text: text.replace(",", ";"), "not as fallow wrote it"),
        (lambda text: text.replace("delay,0.000000", "delay,nan"), "not a finite number"),
    ],
)
def test_a_runs_folder_that_was_edited(saved, tmp_path, edit, message):
    simulate(saved(JOB), out=tmp_path / "run")
    (tmp_path / "run/jobs.csv").write_text(edit((tmp_path / "run/jobs.csv").read_text()))

    with pytest.raises(InputError, match=f"jobs.csv.*{message}"):
        load_runs([tmp_path / "run"])


def test_a_whole_number_may_have_a_point():
    assert [whole_number(1)(value) for value in (3.0, "3.0", "1e3")] == [3, 3, 1000]
    for value in (2.5, "1.000", "nan", True):
        with pytest.raises(InputError, match="not a whole number"):
            whole_number(1)(value)
