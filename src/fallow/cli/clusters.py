"""The `fallow cluster` commands."""

import dataclasses
import shlex
from typing import Annotated, Any

import typer

from fallow.cli.arguments import JsonFlag, duration_s
from fallow.cli.completing import cluster_names
from fallow.cli.findings import show_findings
from fallow.cli.flags import pairs
from fallow.cli.output import EXIT_FAILED, say, show, show_json, show_table

app = typer.Typer()
cluster = typer.Typer(no_args_is_help=True, help="Add, check, list, change and remove clusters.")
app.add_typer(cluster, name="cluster", rich_help_panel="Clusters and the driver")

ClusterName = Annotated[str, typer.Argument(metavar="NAME", help="The cluster's name.", autocompletion=cluster_names)]


@cluster.command()
def add(
    name: ClusterName,
    kind: Annotated[str | None, typer.Option(metavar="slurm|oar|local", help="Default: slurm.")] = None,
    ssh: Annotated[
        str | None, typer.Option(metavar="HOST", help="Reach it through your own ssh. Nothing is installed there.")
    ] = None,
    partition: Annotated[
        str | None,
        typer.Option("--partition", "--queue", metavar="NAME", help="Default: the likeliest preemptible one."),
    ] = None,
    qos: Annotated[str | None, typer.Option(metavar="NAME", help="For sites that preempt by QOS.")] = None,
    account: Annotated[
        str | None,
        typer.Option("--account", "--project", metavar="NAME", help="Who is charged, where the site asks for that."),
    ] = None,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(
            "--sbatch",
            "--oarsub",
            metavar="OPTION",
            help="Passed on: --sbatch=--constraint=avx512, --oarsub='-t night'.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Such as cycle=5s or folder=/scratch/me.")
    ] = None,
    insists: Annotated[
        bool, typer.Option("--allow-non-preemptible", "--force", help="Accept a target whose jobs are never preempted.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Add a cluster. fallow looks for its preemptible partition and its limits."""
    from fallow.api.clusters import managing
    from fallow.model.settings import as_words

    options = [word for text in sbatch or () for word in as_words(text)]
    named = {
        "ssh": ssh,
        "partition": partition,
        "qos": qos,
        "account": account,
        "options": options,
        "allow_non_preemptible": insists,
    }
    given: dict[str, Any] = pairs(settings or [], "--set") | {key: value for key, value in named.items() if value}
    _show_settings(name, managing.add_cluster(name, kind or given.pop("kind", None), given), as_json)
    say(f"Try it with `fallow cluster check {name}`, and use it with --cluster {name}.")


@cluster.command("set")
def set_(
    name: ClusterName,
    settings: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...", help="An empty value restores the default.")],
    as_json: JsonFlag = False,
) -> None:
    """Change a cluster's settings."""
    from fallow.api.clusters import managing

    _show_settings(name, managing.set_cluster(name, pairs(settings, "cluster set")), as_json)


def _show_settings(name: str, settings: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json({"name": name, **settings})
    else:
        show(f"{name}: {_in_a_line(settings)}")


def _in_a_line(settings: dict[str, Any], *without: str) -> str:
    texts = {
        key: shlex.join(value)
        if isinstance(value, list | tuple)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
        for key, value in settings.items()
        if key not in ("slurm_conf", "commands", *without)
    }
    return " ".join(f"{key}={shlex.quote(text)}" for key, text in texts.items())


@cluster.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """List the clusters."""
    from fallow.api.clusters import managing

    found = managing.list_clusters()
    if as_json:
        show_json([{"name": name, **settings} for name, settings in found.items()])
    else:
        rows = [[name, str(it.get("kind", "")), _in_a_line(it, "kind") or "(defaults)"] for name, it in found.items()]
        show_table(["NAME", "KIND", "SETTINGS"], rows)


@cluster.command()
def check(
    name: ClusterName,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long the test job may wait.")] = "2m",
    no_job: Annotated[bool, typer.Option("--no-job", help="Only read the configuration.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Say what harvesting there costs and whom it may delay, and try the whole path with one small job."""
    from fallow.api.clusters import managing

    findings = managing.check_cluster(name, timeout_s=duration_s(timeout, "--timeout"), submits=not no_job)
    is_usable = all(finding.level != "problem" for finding in findings)
    if as_json:
        show_json({"name": name, "ok": is_usable, "findings": [dataclasses.asdict(finding) for finding in findings]})
    else:
        show_findings(findings)
    if not is_usable:
        raise typer.Exit(EXIT_FAILED)


@cluster.command()
def login(name: ClusterName, as_json: JsonFlag = False) -> None:
    """Open the shared ssh connection, answering any prompt, or reuse your own. The driver then needs no login."""
    from fallow.api.clusters import remote

    is_new = remote.log_in(name)
    if as_json:
        show_json({"name": name, "connected": True, "reused": not is_new})
    say(f"The connection to {name} " + (f"stays open until `fallow cluster logout {name}`." if is_new else "is open."))


@cluster.command()
def logout(name: ClusterName, as_json: JsonFlag = False) -> None:
    """Close the shared ssh connection, unless your ssh config makes it your own."""
    from fallow.api.clusters import remote

    is_closed = remote.log_out(name)
    if as_json:
        show_json({"name": name, "closed": is_closed})
    say(f"Closed the connection to {name}." if is_closed else f"fallow has no connection of its own to {name}.")


@cluster.command()
def remove(name: ClusterName, as_json: JsonFlag = False) -> None:
    """Forget a cluster that no unfinished campaign uses."""
    from fallow.api.clusters import managing

    managing.remove_cluster(name)
    if as_json:
        show_json({"removed": name})
    say(f"Removed {name}.")
