"""CiGri's commands, with their own flags and output: `fallow cigri gridsub`, and so on."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fallow.cli import cigri_text as text
from fallow.cli.output import say, show
from fallow.cli.version import VersionFlag
from fallow.model.errors import InputError

app = typer.Typer()
cigri = typer.Typer(no_args_is_help=True, help="CiGri's commands, for the campaigns that came from a JDL.")
app.add_typer(cigri, name="cigri", rich_help_panel="Clusters and the driver")

_NAMES = ("gridsub", "gridstat", "griddel", "gridevents", "gridclusters")
_MARK = "# Written by `fallow cigri install`."
_PAGE = 100

CampaignArgument = Annotated[int | None, typer.Argument(metavar="[ID]", help="A campaign's number.")]
CampaignOption = Annotated[int | None, typer.Option("-c", "--campaign", metavar="ID", help="A campaign's number.")]
JobOption = Annotated[int | None, typer.Option("-j", "--job", metavar="ID", help="A job's number.")]
Dump = Annotated[bool, typer.Option("-d", "--dump", help="Print the JSON document.")]
Verbose = Annotated[bool, typer.Option("-v", "--verbose", help="Say what was done.")]


def _dump(document: Any, is_pretty: bool = False) -> None:
    print(json.dumps(document, indent=2 if is_pretty else None))


@cigri.command()
def gridsub(
    file: Annotated[str | None, typer.Option("-f", "--file", metavar="FILE", help="A JDL file.")] = None,
    jdl: Annotated[str | None, typer.Option("-j", "--json", metavar="TEXT", help="A JDL.")] = None,
    campaign: CampaignOption = None,
    tasks_file: Annotated[
        str | None, typer.Option("-F", "--file-param", metavar="FILE", help="With -c: a JSON array of lines to add.")
    ] = None,
    tasks: Annotated[str | None, typer.Option("-J", "--json-param", metavar="TEXT", help="The same as text.")] = None,
    dump: Dump = False,
    version: VersionFlag = False,
) -> None:
    """Submit a campaign, or add tasks to one."""
    from fallow.api.cigri import campaigns
    from fallow.formats.text import read_text
    from fallow.model.limits import MAX_JDL_BYTES

    is_adding = tasks_file is not None or tasks is not None
    if sum(it is not None for it in (file, jdl, tasks_file, tasks)) != 1 or is_adding != (campaign is not None):
        raise InputError(
            "it is not clear what to submit", "give -f or -j for a campaign, or -c with -F or -J for tasks"
        )
    path = tasks_file if is_adding else file
    content = (jdl or tasks or "") if path is None else read_text(path, MAX_JDL_BYTES)
    if campaign is not None:
        reply = campaigns.add_tasks(campaign, content, path or "-J")
    else:
        reply = campaigns.submit(content, path or "-j", path and os.path.dirname(os.path.abspath(path)))
    for warning in reply.get("warnings", ()):
        say(f"fallow: {warning}")
    if dump:
        _dump(reply)
    show("New jobs successfully submitted" if is_adding else "Campaign successfully submitted")
    show(f"CAMPAIGN_ID={reply['id']}")


@cigri.command()
def gridstat(
    number: CampaignArgument = None,
    campaign: CampaignOption = None,
    full: Annotated[bool, typer.Option("-f", "--full", help="List the tasks too.")] = False,
    offset: Annotated[int, typer.Option("-o", "--offset", min=0, help="With -f: skip so many tasks.")] = 0,
    events: Annotated[bool, typer.Option("-e", "--events", help="The campaign's open events.")] = False,
    jdl: Annotated[bool, typer.Option("-J", "--jdl", help="The campaign's description.")] = False,
    user: Annotated[str | None, typer.Option("-u", "--username", metavar="NAME", help="Only this user's.")] = None,
    job: JobOption = None,
    cinfos: Annotated[bool, typer.Option("-C", "--cinfos", help="With -j: the scheduler's job.")] = False,
    stdout: Annotated[bool, typer.Option("-O", "--stdout", help="With -j: its standard output.")] = False,
    stderr: Annotated[bool, typer.Option("-E", "--stderr", help="With -j: its standard error.")] = False,
    dump: Dump = False,
    pretty: Annotated[bool, typer.Option("-p", "--pretty", help="With -d: indent it.")] = False,
    headerless: Annotated[bool, typer.Option("-H", "--headerless", help="Print no header.")] = False,
    version: VersionFlag = False,
) -> None:
    """Show the unfinished campaigns, one campaign, or one job."""
    from fallow.api.cigri import campaigns, jobs
    from fallow.api.cigri.events import of_campaign

    def tell(document: Any, lines: Any) -> None:
        if dump:
            _dump(document, pretty)
        else:
            for line in lines:
                show(line)

    number = campaign if campaign is not None else number
    if job is not None and (stdout or stderr):
        printed = jobs.output(job, stderr=stderr)
        tell(printed, printed["output"].splitlines())
    elif job is not None:
        found = jobs.scheduler_view(job) if cinfos else jobs.job(job)
        tell(found, [f"Job {job}:", *text.fields(found)])
    elif cinfos or stdout or stderr:
        raise InputError("-C, -O and -E show a job", "give its number with -j")
    elif number is None and (events or jdl or full):
        raise InputError("-e, -J and -f show a campaign", "give its number")
    elif number is None:
        listing = campaigns.unfinished()
        listing["items"] = [item for item in listing["items"] if user in (None, item["user"])]
        listing["total"] = len(listing["items"])
        tell(listing, text.campaign_table(listing["items"], has_header=not headerless))
    elif events:
        tell(listing := of_campaign(number), text.events(listing["items"]))
    elif jdl:
        _dump(campaigns.description(number), is_pretty=pretty or not dump)
    elif full and dump:
        _dump(jobs.listed(number, _PAGE, offset), pretty)
    else:
        tell(found := campaigns.campaign(number), text.campaign(found, campaigns.stats(number)))
        for start in range(offset, found["total_jobs"] if full else 0, 100 * _PAGE):
            tell(None, text.tasks(jobs.listed(number, 100 * _PAGE, start)["items"], has_header=start == offset))


@cigri.command()
def griddel(
    numbers: Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="Campaigns' numbers.")] = None,
    listed: Annotated[str, typer.Option("-c", "--campaign", metavar="ID,...", help="The same, with commas.")] = "",
    pause: Annotated[bool, typer.Option("-p", "--pause", help="Pause in place of cancelling.")] = False,
    resume: Annotated[bool, typer.Option("-r", "--resume", help="Resume.")] = False,
    purge: Annotated[bool, typer.Option("--purge", help="Delete the records of an ended campaign.")] = False,
    job: JobOption = None,
    verbose: Verbose = False,
    version: VersionFlag = False,
) -> None:
    """Cancel, pause or resume campaigns, or kill one job."""
    from fallow.api.cigri import campaigns, jobs
    from fallow.api.cigri.shapes import spec_of
    from fallow.model.settings import whole_number

    chosen = [*(numbers or ()), *map(whole_number(1), filter(None, listed.split(",")))]
    if bool(chosen) == (job is not None) or pause + resume + purge > (job is None):
        raise InputError("it is not clear what to do", "give campaigns with at most one of -p, -r and --purge, or -j")
    # A slip in one number must not leave the work half done.
    for number in chosen:
        spec_of(number)
    act = campaigns.pause if pause else campaigns.resume if resume else campaigns.purge if purge else campaigns.cancel
    for reply in map(act, chosen) if job is None else [jobs.kill(job)]:
        if verbose:
            show(f"{reply['message']}.")


@cigri.command()
def gridevents(
    number: CampaignArgument = None,
    campaign: CampaignOption = None,
    event: Annotated[int | None, typer.Option("-e", "--event", metavar="ID", help="Only this event.")] = None,
    is_global: Annotated[bool, typer.Option("-g", "--global", help="Those of clusters and the driver.")] = False,
    closed_too: Annotated[bool, typer.Option("-a", "--all", help="Closed ones too.")] = False,
    fix: Annotated[bool, typer.Option("-f", "--fix", help="Close them, and go on if the campaign had paused.")] = False,
    resubmit: Annotated[bool, typer.Option("-r", "--resubmit", help="With -f: run failed tasks again.")] = False,
    verbose: Verbose = False,
    version: VersionFlag = False,
) -> None:
    """Show or close what needs a person."""
    from fallow.api.cigri import events

    number = campaign if campaign is not None else number
    if resubmit and not fix:
        raise InputError("-r goes with -f", "give both")
    if event is not None:
        reply = events.close(event, resubmit=resubmit) if fix else {"items": [events.event(event)]}
    elif number is not None:
        reply = (
            events.close_all(number, resubmit=resubmit) if fix else events.of_campaign(number, closed_too=closed_too)
        )
    elif is_global and not fix:
        reply = events.of_all()
    else:
        raise InputError("it is not clear which events", "give -c CAMPAIGN or -e EVENT, or -g without -f")
    for line in [f"{reply['message']}."] * verbose if fix else text.events(reply["items"]):
        show(line)


@cigri.command()
def gridclusters(
    infos: Annotated[bool, typer.Option("-i", "--infos", help="Show details.")] = False,
    more: Annotated[bool, typer.Option("-I", "--more-infos", help="Show the settings too.")] = False,
    usage: Annotated[bool, typer.Option("-u", "--usage", help="Ask each how many cores are in use.")] = False,
    bars: Annotated[bool, typer.Option("-b", "--bars", help="The same, drawn.")] = False,
    version: VersionFlag = False,
) -> None:
    """List the clusters."""
    from fallow.api.cigri import clusters

    for cluster in clusters.listed()["items"]:
        show(f"{cluster['id']}: {cluster['name']}" + (" (BLACKLISTED)" if cluster["blacklisted"] else ""))
        details = {key: cluster[key] for key in ("batch", "ssh_host", "trouble") if cluster[key] and (infos or more)}
        for line in text.fields(details | (cluster["settings"] if more else {})):
            show(line)
        if usage or bars:
            show(text.usage(clusters.usage(cluster["id"]), has_bar=bars))


@cigri.command()
def install(
    folder: Annotated[str, typer.Argument(metavar="[FOLDER]", help="One on your PATH.")] = "~/.local/bin",
) -> None:
    """Install these commands under their own names."""
    paths = [Path(os.path.expanduser(folder), name) for name in _NAMES]
    for path in paths:
        if path.is_symlink() or (path.exists() and _MARK.encode() not in path.read_bytes()):
            raise InputError("another program has this name", "move it away, or give another folder", path=path)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        path.write_text(f'#!/bin/sh\n{_MARK}\nexec {shlex.quote(sys.executable)} -P -m fallow cigri {path.name} "$@"\n')
        path.chmod(0o755)
    say(f"Installed {', '.join(_NAMES)} in {paths[0].parent}.")
    if paths[0].parent.resolve() not in [Path(it).resolve() for it in os.get_exec_path()]:
        say("That folder is not on your PATH.")
