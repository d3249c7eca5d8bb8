"""Run OAR's commands, and make sense of how `oarsub` ends."""

import re
import shlex
from collections.abc import Iterable

from fallow.clusters.batch import BatchClient, complaint
from fallow.clusters.exchange import Reply, Run
from fallow.clusters.oar.replies import parse_job_id
from fallow.model.cluster import Submission

# On a large cluster, oarnodes makes two queries for each core.
_TIMEOUT_S = 60.0
# After these no job exists. After any other failure, one may: without its database, oarsub waits and submits later.
_REFUSING_EXIT_CODES = {5, 8, *range(240, 255)}
_REFUSALS = re.compile(r"OAR_JOB_ID=-|not enough resources|Cannot recognize|Unknown option|No such option", re.I)
# oarsub's last words, which are always the same, and a newer Perl's warnings about OAR's own code.
_NO_CAUSE = re.compile(r"verify your (?:request|job submission)|^Possible .* line \d+\.$")
_SERVER_IS_DOWN = "OAR's server does not answer; its database took the job, which starts when the server is back"


class Client(BatchClient):
    scheduler_name = "OAR"

    def command(self, program: str, *arguments: str) -> Run:
        return Run(
            [program, *arguments],
            timeout_s=_TIMEOUT_S,
            # One makes oarsub use another job's key; the others make OAR 3 colour its JSON.
            without=r"(?:OAR_JOB_KEY_FILE|FORCE_COLOR|TTY_COMPATIBLE)$",
            also_look_in=self._settings.commands,
        )

    def about_jobs(self, flag: str, ids: Iterable[str]) -> Run:
        return self.command("oarstat", "-J", flag, *(word for job_id in ids for word in ("-j", job_id)))

    def oarsub(self, name: str, options: Iterable[str], words: Iterable[str]) -> Run:
        # OAR allows few characters in these, and finds a bad one only when the job starts. The job opens its own log.
        files = ("--directory=/", "--stdout=/dev/null", "--stderr=/dev/null")
        # The user's login shell reads this, and csh expands `!` even within quotes. Only the top process gets notice.
        command = "exec " + shlex.join(words).replace("!", "'\\!'")
        return self.command("oarsub", f"--name={name}", *options, *files, command)


def submission_from(tag: str, command: Run, reply: Reply, *, is_pinned: bool = False) -> Submission:
    if (job_id := parse_job_id(reply.text)) is not None:
        # With the server down, oarsub says that the job is killed and exits with 9. The job runs all the same.
        return Submission(tag, job_id, error=_SERVER_IS_DOWN if reply.exit_code == 9 else "")
    if reply.exit_code == 0:
        return Submission(tag, error="oarsub printed no job id")
    if reply.was_skipped:
        return Submission(tag, error=reply.error, is_refused=True)
    said = f"{reply.text}\n{reply.stderr}"
    causes = [line.strip() for line in reply.stderr.splitlines() if line.strip() and not _NO_CAUSE.search(line)]
    return Submission(
        tag,
        error=" ".join(causes[:3])[:400] if causes and not reply.error else complaint(command, reply),
        is_refused=reply.is_missing or reply.exit_code in _REFUSING_EXIT_CODES or bool(_REFUSALS.search(said)),
        is_node_at_fault=is_pinned and "not enough resources" in said,
    )


def sql_list(texts: Iterable[str]) -> str:
    return "(" + ", ".join("'" + text.replace("'", "''") + "'" for text in texts) + ")"


def walltime(time_s: int) -> str:
    return f"walltime={time_s // 3600}:{time_s // 60 % 60:02}:{time_s % 60:02}"
