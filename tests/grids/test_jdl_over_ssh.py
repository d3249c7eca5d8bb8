"""What CiGri's users do: one description, on an OAR cluster where they have another name and home."""

import json
import os

import pytest

from support.far import Far
from support.oar import node_cores


@pytest.mark.ssh
@pytest.mark.oar
def test_a_description_runs_on_oar_through_ssh(on_oar):
    user, (node,) = on_oar, on_oar.oar_nodes
    far = Far(user)
    run = f"{os.path.basename(far.folder)}/{{CAMPAIGN_ID}}"
    description = {
        "name": "c",
        "params": ["b 'x y'"],
        "exec_file": "echo task >>log; printf '<%s>' $PWD $OMP_NUM_THREADS $OAR_PROJECT_NAME $(uniq -c $OAR_NODEFILE)",
        "exec_directory": f"{{HOME}}/{run}",
        "prologue": [f"mkdir ~/{run}", f"echo before >>{run}/log"],
        "epilogue": [f"echo after >>'{{HOME}}/{run}/log'"],
        "walltime": "00:5:00",
        "clusters": {"luke": {"resources": "nodes=1", "project": "test", "properties": f"network_address='{node}'"}},
    }
    try:
        far.add("luke", "--kind", "oar", "--set", "cycle=2s")
        (user.folder / "c.json").write_text(json.dumps(description))
        user.fallow("run", "--jdl", "c.json")

        where = f"<{far.folder}/1><{node_cores()}><test><{node_cores()}><{node}>"
        assert user.fallow("logs", "c", 1).stdout.decode() == f"{where}<b><x y>"
        assert far.shell(f"cat {far.folder}/1/log").split() == ["before", "task", "after"]
    finally:
        user.clean_up()
        far.clean_up()
