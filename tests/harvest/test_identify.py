"""`fallow identify`: fits to recordings, and staircases in simulation."""

import json

import numpy as np
import pytest
from scipy import signal
from typer.testing import CliRunner

from fallow import InputError
from fallow.api.identify.experiments import simulate_staircases
from fallow.cli.commands import app
from fallow.simulation import identify, simulate

INPUT_MODEL, DISTURBANCE_MODEL = (0.1722, 0.1704), (0.4033, 0.3973)
STAIRS = np.repeat([0.0, 10, 20, 30, 40], 10)


def response(model, drive, *, is_ramped=False, step=1.0):
    """From SciPy's solver of the continuous model, which shares nothing with the fit."""
    return signal.lsim(([model[0]], [1, model[1]]), drive, step * np.arange(len(drive)), interp=is_ramped)[1]


def table(path, separator=",", **columns):
    rows = (separator.join(f"{value:.4f}" for value in row) for row in zip(*columns.values(), strict=True))
    path.write_text("\n".join([separator.join(columns), *rows]) + "\n")
    return path


def found_model(document, role):
    return document[role]["gain_per_cycle"], document[role]["rate_per_cycle"]


def command(*arguments):
    done = CliRunner().invoke(app, ["identify", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0
    return done.stdout


@pytest.mark.parametrize(
    "role, timing",
    [("input", it) for it in ("held", "ramped", "noisy", "raised")]
    + [("disturbance", it) for it in ("held", "read after", "delayed")],
)
def test_the_thesis_models_are_recovered_within_two_percent(tmp_path, role, timing):
    model = INPUT_MODEL if role == "input" else DISTURBANCE_MODEL
    drive = np.tile(STAIRS, 6) if timing == "noisy" else STAIRS
    output = response(model, drive, is_ramped=timing == "ramped")
    if timing == "read after":
        drive, output = drive[:-1], output[1:]
    elif timing == "delayed":
        output = np.append([0, 0], output[:-2])
    output += np.random.default_rng(1).normal(0, 0.3, len(output)) * (timing == "noisy") + 25 * (timing == "raised")
    file = table(tmp_path / "r.csv", time_s=30 * np.arange(len(drive)), **{role: drive}, output=output)
    document = identify(file)
    assert found_model(document, role) == pytest.approx(model, rel=0.02)
    assert document[role]["delay_cycles"] == 2 * (timing == "delayed")
    assert document[role]["fit_percent"] > 95 and document["cycle_s"] == 30


def test_both_models_come_from_one_recording_in_which_both_step(tmp_path):
    u, d = np.tile(STAIRS, 2), np.repeat(np.random.default_rng(2).integers(0, 30, 15), 7)[:100]
    y = response(INPUT_MODEL, u) + response(DISTURBANCE_MODEL, d)
    document = identify(table(tmp_path / "r.csv", u=u, d=d, y=y))
    assert found_model(document, "input") == pytest.approx(INPUT_MODEL, rel=0.02)
    assert found_model(document, "disturbance") == pytest.approx(DISTURBANCE_MODEL, rel=0.02)
    with pytest.raises(InputError, match="cannot be told apart"):
        identify(table(tmp_path / "r.csv", u=u, d=2 * u, y=y))


def test_several_rows_a_cycle_give_the_model_per_cycle(tmp_path):
    u = np.repeat(STAIRS, 3)
    file = table(tmp_path / "r.csv", t=10 * np.arange(150), u=u, y=response(INPUT_MODEL, u, step=1 / 3))
    assert found_model(identify(file, cycle_s=30), "input") == pytest.approx(INPUT_MODEL, rel=0.02)


def test_a_validation_file_is_what_the_fit_is_scored_on(tmp_path):
    fitted = table(tmp_path / "a.csv", u=STAIRS, y=response(INPUT_MODEL, STAIRS))
    other = table(tmp_path / "b.csv", u=STAIRS, y=response((0.3, 0.17), STAIRS))
    found = identify(fitted, validation=other)
    assert found["input"]["fit_percent"] < 50 and "fits poorly" in found["notes"][0]


def test_a_spreadsheets_file_gives_the_clean_files_result(tmp_path):
    y = response(INPUT_MODEL, STAIRS)
    clean = table(tmp_path / "a.csv", time_s=30 * np.arange(50), input=STAIRS, output=y)
    saved = table(tmp_path / "b.csv", ";", **{"Time (min)": np.arange(50) / 2, "Input": STAIRS, "Output (cores)": y})
    saved.write_text("Staircase;;\r\n\r\n" + saved.read_text().replace(".", ","), encoding="utf-8-sig")
    assert identify(saved) == identify(clean)


@pytest.mark.parametrize(
    "text, message",
    [
        ("u,y\n1,2\nmany,3\n", r"r.csv:3: the input is 'many'"),
        ("t,u,y\n5,1,2\n4,2,3\n", r"r.csv:3: the time 4 is not after"),
        ("jobs,load\n1,2\n2,3\n", "name it with --output-column: the columns are jobs, load"),
        ("1,2\n2,3\n", "start it with a header"),
        ("u;y\n1;1,200\n2;2,400\n", "could mark decimals or thousands"),
        ("u,y\n0,1\n0,2\n", "stay at 0"),
        ("u,y\n0,1\n1,2\n2,3\n", "too few"),
    ],
)
def test_a_bad_recording_is_explained(tmp_path, text, message):
    (tmp_path / "r.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        identify(tmp_path / "r.csv")


def test_the_command_takes_named_columns_and_prints_gains_and_plots(tmp_path):
    file = table(tmp_path / "r.csv", jobs=STAIRS, busy=response(INPUT_MODEL, STAIRS))
    printed = command(file, "--input-column", "jobs", "--output-column", "busy", "--out", tmp_path, "--settling", "10m")
    assert "Hi(s) = 0.1722/(s + 0.1704)" in printed and "--controller usage-pi --set kp=" in printed
    assert (tmp_path / "models.png").read_bytes().startswith(b"\x89PNG")


def test_long_tasks_get_stairs_that_the_cluster_can_hold():
    experiments = simulate_staircases(settings={"campaign.duration": "30m"})
    assert max(experiments.recordings[0].outputs) == pytest.approx(40, abs=2)
    with pytest.raises(InputError, match="gone by the next reading"):
        simulate_staircases(settings={"campaign.duration": "5s"})


def test_gains_from_a_simulated_staircase_hold_the_simulated_cluster(tmp_path):
    document = json.loads(command("--task", "2m", "--set", "campaign.spread=0.5", "--out", tmp_path, "--json"))
    # A task of four cycles is seen at about four readings.
    assert document["input"]["static_gain"] == pytest.approx(4, rel=0.15)
    assert document["disturbance"]["static_gain"] == pytest.approx(1) and document["input"]["fit_percent"] > 70
    assert identify(tmp_path / "input.csv")["input"]["static_gain"] == pytest.approx(4, rel=0.15)
    for name, parameters in document["parameters"].items():
        scenario = {
            "platform": {"nodes": 100},
            "workload": {"length": "1h"},
            "harvest": {"controller": name, "start_delay": "2s", "reference": 60, **parameters},
            "campaign": [{"tasks": "endless", "duration": "2m", "spread": 0.5}],
        }
        late = [row.output for time_s, row in simulate(scenario).harvest.cycles if time_s >= 600]
        assert np.mean(late) == pytest.approx(60, abs=1) and np.std(late) < 6
    assert list(document["parameters"]) == ["usage-pi", "feedforward"]


def test_the_default_gains_for_long_tasks_do_not_ring(tmp_path):
    parameters = json.loads(command("--task", "10m", "--out", tmp_path, "--json"))["parameters"]["usage-pi"]
    scenario = {
        "platform": {"nodes": 100},
        "workload": {"length": "3h"},
        "harvest": {"controller": "usage-pi", "start_delay": "2s", "reference": 60, **parameters},
        "campaign": [{"tasks": "endless", "duration": "10m", "spread": 0.2}],
    }
    late = [row.output for time_s, row in simulate(scenario).harvest.cycles if time_s >= 3600]
    assert np.mean(late) == pytest.approx(60, abs=1) and np.std(late) < 4
