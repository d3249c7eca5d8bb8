"""Run Slurm's commands in an environment that cannot change their meaning."""

from fallow.clusters.batch import BatchClient
from fallow.clusters.exchange import Exchange, Run
from fallow.model.settings import ClusterSettings
from fallow.runner.environment import GPU_VARIABLES

# These families hide rows, turn a job into an array or carry over another job's size. The rest belong to this host.
_HARMFUL_VARIABLES = (
    r"(?:SBATCH|SQUEUE|SINFO|SCANCEL|SCONTROL|SRUN|SALLOC|SLURMD|PMIX?)_|SLURM_(?!CONF$|CONF_SERVER$|JWT$)"
    rf"|(?:TMPDIR|FALLOW_BUNDLE|FALLOW_ATTEMPT|{'|'.join(GPU_VARIABLES)})$"
)
_LISTERS = ("sinfo", "squeue")


class Client(BatchClient):
    scheduler_name = "Slurm"

    def __init__(self, settings: ClusterSettings, exchange: Exchange, other_cluster: str = "") -> None:
        super().__init__(settings, exchange)
        self._other_cluster = other_cluster
        self.federated_as = ""  # this cluster's name, if it is in a federation

    def command(self, program: str, *arguments: str, stdin: bytes = b"", cluster: str = "") -> Run:
        environment = {"SLURM_TIME_FORMAT": "%s"} if program != "sbatch" else {}
        if self._settings.slurm_conf:
            environment["SLURM_CONF"] = self._settings.slurm_conf
        cluster = cluster or self._other_cluster
        where = [f"--clusters={cluster}"] if cluster and program not in ("sbatch", "sacctmgr") else []
        if self.federated_as and not cluster:
            # Or a job would go to every sibling, and show here as REVOKED while it runs on another.
            where = [f"--clusters={self.federated_as}"] if program == "sbatch" else ["--local"] * (program in _LISTERS)
        return Run(
            [program, *where, *arguments],
            stdin,
            environment=environment,
            without=_HARMFUL_VARIABLES,
            also_look_in=self._settings.commands,
        )

    def own_surroundings(self) -> list[str]:
        """The user's SBATCH_ACCOUNT, SLURM_CONF and `sbatch` where the commands run, which may be another host."""
        script = 'printf "%s\\0%s\\0%s" "$SBATCH_ACCOUNT" "$SLURM_CONF" "$(command -v sbatch)"'
        (reply,) = self.try_all(Run(["/bin/sh", "-c", script]))
        return values if len(values := reply.text.split("\0")) == 3 else ["", "", ""]
