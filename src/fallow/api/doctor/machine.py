"""What this machine allows: its site's rules, its schedulers, a driver after logout, ssh, and pacing."""

import getpass
import os
import re
import resource

from fallow.clusters import presence
from fallow.clusters.base import Finding
from fallow.clusters.exchange import LocalExchange, Reply, Run
from fallow.formats.site import read_site, site_file
from fallow.live.deadline import cgroups
from fallow.live.deadline.instructions import EventCount
from fallow.model.units import format_duration
from fallow.runner.processes import read_text

_ELSEWHERE = "give --driver job or --driver tick"


def _run(*arguments: str) -> Reply:
    return LocalExchange().perform([Run(arguments, timeout_s=5.0)])[0]


def site_findings() -> list[Finding]:
    site = read_site(site_file())
    if not os.path.exists(site.path):
        return [Finding("ok", "site", f"there is no {site.path}, so the operators set no limits")]
    if site.stop is not None:
        return [Finding("problem", "site", f"the operator has stopped fallow: {site.stop}")]
    limits = {
        "max_running_tasks": site.max_running_tasks,
        "max_jobs": site.max_jobs,
        "max_waiting_jobs": site.max_waiting_jobs,
        "min_poll_period": format_duration(site.min_poll_period_s) if site.min_poll_period_s else None,
    }
    text = ", ".join(f"{key}={value}" for key, value in limits.items() if value is not None)
    return [Finding("ok", "site", f"{site.path} sets {text or 'no limits'}")]


def scheduler_findings() -> list[Finding]:
    found = {name: it for name in presence.SCHEDULERS if (it := presence.presence_of(name)) != "absent"}
    findings = [
        Finding("ok", "scheduler", f"{name} answers; `fallow cluster add NAME --kind {name.lower()}` adds it")
        if it == "answers"
        else Finding("warning", "scheduler", f"{name} is installed but does not answer; try again later")
        for name, it in found.items()
    ] or [Finding("ok", "scheduler", "no Slurm or OAR here; `fallow cluster add NAME --ssh HOST` reaches one")]
    if not presence.may_be_login_node():
        login = Finding("ok", "login node", "no, says FALLOW_LOGIN_NODE: campaigns run here by default")
    elif presence.is_inside_a_job():
        login = Finding("ok", "login node", f"no, this is job {presence.own_job_id()}: campaigns run here by default")
    elif "answers" in found.values():
        text = "yes, so campaigns need --cluster; on a workstation of your own, set FALLOW_LOGIN_NODE=no"
        login = Finding("note", "login node", text)
    else:
        login = Finding("ok", "login node", "no: campaigns run here by default")
    return [*findings, login]


def logout_findings() -> list[Finding]:
    findings = [_logout()]
    cpu_s = resource.getrlimit(resource.RLIMIT_CPU)[0]
    if cpu_s != resource.RLIM_INFINITY:
        text = f"a process is killed after {format_duration(cpu_s)} of CPU time; for a long campaign, {_ELSEWHERE}"
        findings.append(Finding("warning", "time limit", text))
    return findings


def _logout() -> Finding:
    # Without a session's name, these are the login manager's own settings. Without systemd, there are none.
    rules = dict(re.findall(r"(?m)^(\w+)=(.*)$", _run("loginctl", "show-session").text))
    if not rules or not _kills_at_logout(rules):
        return Finding("ok", "logout", "a driver in the background goes on after you log out")
    # Lingering spares the user's service manager, and not the session's own processes.
    lingers = "Linger=yes" in _run("loginctl", "show-user", str(os.getuid())).text
    remedy = "" if lingers else "run `loginctl enable-linger`, then "
    remedy += "start with `systemd-run --user --scope fallow submit ...`"
    return Finding("warning", "logout", f"systemd kills the driver when you log out; {remedy}, or {_ELSEWHERE}")


def _kills_at_logout(rules: dict[str, str]) -> bool:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = ""
    if user in rules.get("KillExcludeUsers", "root").split():
        return False
    only = rules.get("KillOnlyUsers", "").split()
    return user in only if only else rules.get("KillUserProcesses") == "yes"


def ssh_findings() -> list[Finding]:
    reply = _run("ssh", "-V")
    if reply.exit_code is None:
        return [Finding("note", "ssh", "there is no ssh, so --ssh cannot be used; install OpenSSH's client")]
    if version := re.search(r"OpenSSH[^\s,]*", reply.stderr + reply.text):
        return [Finding("ok", "ssh", f"{version[0]} is here, for clusters that are reached with --ssh")]
    return [Finding("warning", "ssh", "this ssh is not OpenSSH's, whose shared connections --ssh needs; install that")]


def deadline_findings() -> list[Finding]:
    actuator = cgroups.likeliest_actuator()
    if actuator == "signals":
        text = "signals: programs are paced by stopping and continuing them; for a smoother quota, ask the operators"
        cap = Finding("note", "CPU cap", f"{text} for Delegate=cpu in systemd's user@.service")
    else:
        cap = Finding("ok", "CPU cap", f"{actuator}: programs are paced by a CPU quota")
    try:
        EventCount().close()
    except OSError as error:
        is_barred = isinstance(error, PermissionError)
        level = read_text("/proc/sys/kernel/perf_event_paranoid").strip()
        cause = "this machine has no counter"
        if is_barred:
            cause = f"kernel.perf_event_paranoid is {level}, not 2" if level in ("3", "4") else "it is not allowed here"
        text = f"cannot be counted ({cause}); a program that prints no progress is measured by its CPU time"
        return [cap, Finding("note", "instructions", text)]
    return [cap, Finding("ok", "instructions", "can be counted, to measure a program that prints no progress")]
