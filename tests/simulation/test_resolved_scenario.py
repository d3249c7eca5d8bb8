import json

from fallow.simulation import simulate


def test_the_resolved_scenario_runs_again_after_its_policy_was_replaced(tmp_path):
    (tmp_path / "jobs.swf").write_text("; MaxProcs: 2\n1 0 -1 10 1 -1 -1 1 20 -1 1 1 1 -1 -1 -1 -1 -1\n")
    (tmp_path / "s.toml").write_text('[workload]\nfile = "jobs.swf"\n[scheduler]\npolicy = "batch"\nperiod = "1h"\n')
    simulate("s.toml", {"scheduler.policy": "fcfs"}, out="run")
    again = simulate("run/scenario.toml").result
    assert again["makespan_s"] == json.loads((tmp_path / "run" / "result.json").read_text())["makespan_s"] == 10
