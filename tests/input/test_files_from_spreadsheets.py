"""What hands and spreadsheets do to a table gives the clean table's values, or a message that names it."""

import json

import pytest

from fallow import CampaignOptions, InputError
from fallow.formats.durations import read_durations
from fallow.formats.flows.reading import read_workflow
from fallow.formats.jdl import Jdl
from fallow.formats.parameters import from_product
from fallow.formats.recordings import read_recording
from fallow.formats.tables import from_table
from fallow.formats.tariffs import read_tariff
from fallow.formats.toml import read_toml
from fallow.formats.workloads import read_platform, read_workload
from fallow.model.settings import whole_number
from fallow.model.template import CommandTemplate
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
        (BODY + "\nMade by me, 2024,\n", "file:6: the row after a blank one has 'Made by me'"),
        (BODY + "\nbeta,n,why\n4,5,w\n", "file:6: .* like a note or another table"),
        (BODY + "Alpha,Seed,Note\n", "file:5: the header stands here again"),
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


@pytest.mark.parametrize(
    "text",
    [
        "| alpha | seed |\n|---|:---:|\n| 0.5 | 1 |\n| 2 | 7 |\n",
        'name   alpha \n"a b"    0.5\n   c       2  \n',
        "# alpha seed\n0.5 1\n2 7\n",
        "#alpha\tseed\n0.5\t1\n2\t7\n",
        "# alpha,seed\nalpha,seed\n0.5,1\n2,7\n",
        "Values of alpha\nalpha\n0.5\n2\n",
        "alpha\u200b,seed\n0.5,1\n\n2,auto\n",
    ],
)
def test_tables_as_programs_and_people_lay_them_out(saved, text):
    assert alphas(saved(text)) == ["0.5", "2"]


def test_a_column_with_a_unit_is_a_near_miss():
    with pytest.raises(InputError, match=r"did you mean \{alpha \(m/s\)\}"):
        CommandTemplate("x {alpha}", ["alpha (m/s)"])


@pytest.mark.parametrize(
    "text",
    [
        "time,price\n0,0.11\n21600,0.24\n",
        "Hour of day,price\n0,0.11\n6,0.24\n",
        "Time (min);Price (ct/kWh)\n0;11\n360;24\n",
        "time,Day-ahead price [EUR/MWh]\n00:00,110\n06:00,240\n",
        "time (h),price\n0s,€0.11\n06:00:00,0.24 €\n",
        "timestamp,price\n1710201600000,0.11\n1710223200000,0.24\n",
        "date,price\n202403120000,0.11\n202403120600,0.24\n",
        "date,time,price\n2024-03-12,00:00,0.11\n2024-03-12,06:00,0.24\n",
        "time,price\n2024-03-12 06:00 UTC,0.24\n2024-03-12 00:00 UTC,0.11\n",
    ],
)
def test_a_tariff_in_the_units_of_its_header(saved, text):
    times_s, prices = zip(*read_tariff(saved(text), "price", epoch_s=1_710_201_600), strict=True)

    assert times_s == (0, 21600) and prices == pytest.approx((0.11, 0.24))


@pytest.mark.parametrize(("title", "grams"), [("gCO2eq/kWh", 2), ("kgCO₂/kWh", 2000), ("tCO2/MWh", 2000)])
def test_carbon_in_the_unit_of_its_header(saved, title, grams):
    assert read_tariff(saved(f"time,{title}\n0,2\n"), "carbon", None) == ((0, grams),)


@pytest.mark.parametrize("rows", ["time (mins),u,y\n1,0,0\n2,0,0", "t_us u y\n6e7 0 0\n1.2e8 0 0"])
def test_a_recordings_times_in_the_unit_of_its_header(saved, rows):
    assert read_recording(saved(rows), {}).times == pytest.approx([60, 120])


@pytest.mark.parametrize("text", ['Runs of the last days\n"90",\n"0,5";\n', "Elapsed (min)\n1,5\n0.5s\n"])
def test_durations_from_a_spreadsheet(saved, text):
    assert read_durations(saved(text)) == [90, 0.5]


@pytest.mark.parametrize(
    "text",
    [
        f"Our log of March 2024\n; MaxProcs: 1.024\n{JOB}\n",
        f"; MaxProcs = 1 024\n{'field ' * 18}\n{JOB}\n",
        f";,MaxProcs:,1024,,\n{JOB.replace(' ', ',')}\n,,,\n",
        f'";";MaxProcs:;1024\n{JOB.replace(" ", ";")}\n',
    ],
)
def test_swf_from_a_spreadsheet(saved, text):
    workload = read_workload(saved(text))

    assert (workload.cores, workload.jobs) == (1024, read_workload(saved(JOB)).jobs)


def test_a_workflows_keys_in_any_letter_case(saved):
    tasks = [{"ID": "a", "Children": ["b"], "RuntimeInSeconds": 5}, {"Name": "b"}]
    jobs = '<Job ID="a" RunTime="5"><Uses File="f" Link="OUTPUT"/></Job><job id="b"><uses file="f" link="Input"/></job>'

    for text in (json.dumps({"Workflow": {"Tasks": tasks}}), f"<ADAG>{jobs}</ADAG>"):
        workflow = read_workflow(saved(text))
        assert (workflow.tasks[0].time_s, [*map(list, workflow.parents)]) == (5, [[], [0]])


def test_values_reach_tasks_as_they_were_typed(saved):
    options = CampaignOptions.from_file(saved('weight = 1.50\n[product]\npython = [3.9, 3.10]\nx = "a, b"\n'))
    flow = '[[task]]\nname = "t"\nrun = "x {}"\noutputs = "{}"\nvalues = [3.10, 1e-5]\n'

    assert options.weight == 1.5
    assert [" ".join(row) for _, row in from_product(options.product).rows] == ["3.9 a", "3.9 b", "3.10 a", "3.10 b"]
    assert [task.outputs for task in read_workflow(saved(flow)).tasks] == [("3.10",), ("1e-5",)]


def test_what_is_read_with_a_warning(saved, caplog):
    warnings = []

    jdl = Jdl.from_file(saved('{"name": "a",\n"name": "b", "clusters": {"c": {}}}'), warnings.append)
    CampaignOptions.from_file(saved('command = "x {cores}"\n[product]\ncores = 2\nretries = 3\n'))

    assert jdl.label == "b" and "file:2: 'name' has two values" in warnings[0]
    assert len(caplog.messages) == 1 and "file:4: retries stands under [product]" in caplog.messages[0]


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
        (read_workload, f"x{JOB}\n{JOB}\n", "file:1: field 1"),
        (read_workload, '{"profiles": {"a": {"a": 1},\n"a": {}}}', "file:2: 'a' has two values"),
        (read_workload, "{'jobs': []}", "file:1: .* double quotes"),
        (read_workload, "<!DOCTYPE html><html>", "file:1: this is a web page"),
        (read_workload, "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (alphas, "{\\rtf1\\ansi alpha\n1}", "rich text"),
        (alphas, "n,alpha\n1,#REF!\n", "file:2: alpha is #REF!"),
        (read_durations, "1,200\n", "file:1: the comma in '1,200' could mark"),
        (lambda path: read_tariff(path, "price", 0), "time,price\n1,1\n3,1\n2,1\n", "file:4: .* not after"),
        (
            lambda path: read_tariff(path, "price", 0),
            "time,price\n" + "".join(f"{hour},1\n" for hour in range(24)),
            "file:3: the times go up by 1",
        ),
        (read_toml, "a = True\n", "file:1: .* lower case"),
        (read_toml, "a = 1,5\n", "file:1: .* decimal point"),
        (read_toml, "a = 1\na = 2\n", "file:2: .* twice"),
        (read_toml, "a = \u201cb\u201d\n", "file:1: .* curly quotes"),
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
