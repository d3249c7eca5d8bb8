"""The environment of a campaign's tasks on this node, and the set-up script that may change it."""

import os
import re
import shutil
from typing import Dict, List

from .processes import read_text
from .records import Record

Environment = Dict[bytes, bytes]

BUNDLE_VARIABLE = "FALLOW_BUNDLE"
ATTEMPT_VARIABLE = "FALLOW_ATTEMPT"
GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "JULIA_NUM_THREADS",
)
_JOB_PREFIXES = ("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SALLOC_", "PMI_", "PMIX_", "OAR_", "PBS_", "LSB_")

# `conda activate` and `module` are shell functions, which a script does not inherit.
_HOOKS = {
    "conda": 'if command -v "${CONDA_EXE:-conda}" >/dev/null; then eval "$("${CONDA_EXE:-conda}" shell.bash hook)"; fi',
    "micromamba": 'eval "$("${MAMBA_EXE:-micromamba}" shell hook --shell bash)"',
    "mamba": 'eval "$("${MAMBA_EXE:-mamba}" shell hook --shell bash 2>/dev/null)"',
    "module|ml": """type module >/dev/null 2>&1 ||
for file in "${MODULESHOME:-/none}/init/bash" /etc/profile.d/{lmod,z00_lmod,modules}.sh; do
    if [ -r "$file" ]; then . "$file"; break; fi
done""",
}
# A failing line of the user's ends the set-up. `set -e` would also trip over harmless lines in what it sources.
_SET_UP = """fallow_environment_file=$1 fallow_script=$2
set --
trap 'fallow_status=$?; [ ${#BASH_SOURCE[@]} -gt 0 ] || exit $fallow_status' ERR
eval "$fallow_script"
fallow_status=$?
[ $fallow_status = 0 ] || exit $fallow_status
/usr/bin/env -0 >"$fallow_environment_file"
"""


def describes_a_job(name: str) -> bool:
    """Whether a variable belongs to one job of a batch scheduler, and so must not be carried to another."""
    return name.startswith(_JOB_PREFIXES) and name != "SLURM_CONF"


def scheduler_name_of_node() -> str:
    """What the batch scheduler calls this node, which need not be its host name. Empty if it does not say."""
    oar_nodes = read_text(os.environ.get("OAR_NODEFILE", "")).split()
    return os.environ.get("SLURMD_NODENAME") or "".join(oar_nodes[:1])


def to_bytes(text: str) -> bytes:
    # Not the locale's encoding: under an old Python in the C locale that is ASCII.
    return text.encode("utf-8", "surrogateescape")


def base_environment(campaign: Record, tag: str, is_batch_job: bool) -> Environment:
    """What the user had at submission, this job's own scheduler variables, and what the user asked for."""
    if campaign["captured"] is None:
        # The campaign comes from another machine, so the user's login here stands in.
        environment = dict(os.environb)
    else:
        environment = {to_bytes(name): to_bytes(value) for name, value in campaign["captured"].items()}
    if is_batch_job:
        for name in GPU_VARIABLES:
            environment.pop(name.encode(), None)
        for key, value in os.environb.items():
            if describes_a_job(os.fsdecode(key)):
                environment[key] = value
        if b"HOSTNAME" in environment:
            environment[b"HOSTNAME"] = os.fsencode(os.uname().nodename)
    ours = dict.fromkeys((*THREAD_VARIABLES, "FALLOW_CORES"), str(campaign["cores"]))
    ours.update({"FALLOW_CAMPAIGN": campaign["name"], BUNDLE_VARIABLE: tag, "PWD": campaign["folder"]})
    ours.update(campaign["env"])
    environment.update((to_bytes(name), to_bytes(value)) for name, value in ours.items())
    return environment


def find_program(name: str, environment: Environment) -> str:
    path = os.fsdecode(environment.get(b"PATH", b"")) + ":/usr/bin:/bin"
    return shutil.which(name, path=path) or name


def set_up_command(script: str, environment: Environment, result_file: str) -> List[str]:
    return [find_program("bash", environment), "-c", _hooks_for(script) + _SET_UP, "set-up", result_file, script]


def prologue_command(script: str, environment: Environment) -> List[str]:
    return [find_program("bash", environment), "-c", _hooks_for(script) + script, "prologue"]


def _hooks_for(script: str) -> str:
    return "".join(
        hook + "\n" for word, hook in _HOOKS.items() if re.search(rf"(?m)(?:^|[;&|])\s*(?:{word})\s", script)
    )


def read_environment(result_file: str) -> Environment:
    with open(result_file, "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
    return {name: value for name, _, value in entries if name}
