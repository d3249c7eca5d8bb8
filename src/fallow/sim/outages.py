"""A scenario's failures and reservations, and the outages that Slurm logged."""

from collections.abc import Iterator
from math import inf

from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.scenarios.sections import FailureSection, ReservationSection
from fallow.formats.slurm.sacct import SacctOptions
from fallow.formats.slurm.sinfo import read_events
from fallow.model.errors import InputError
from fallow.model.limits import MAX_RANDOM_FAILURES
from fallow.model.platform import Outage, Platform, chosen_nodes
from fallow.model.units import counted
from fallow.sim.generator import stream


def injected_outages(scenario: Scenario, platform: Platform, span_s: tuple[float, float]) -> list[Outage]:
    """Random failures fall within `span_s`."""
    outages: list[Outage] = []
    for number, failure in enumerate(scenario.sections(FailureSection)):
        try:
            outages += _failures(failure, platform, span_s, scenario.seed, number)
        except InputError as error:
            raise scenario.placed(error, "failure", number) from None
    for number, reservation in enumerate(scenario.sections(ReservationSection)):
        try:
            cores = platform.cores_of(chosen_nodes(reservation.nodes, platform))
        except InputError as error:
            raise scenario.placed(error, "reservation", number, "nodes") from None
        outages.append(Outage("reservation", reservation.at_s, reservation.at_s + reservation.length_s, cores))
    return outages


def logged_outages(
    path: str, options: SacctOptions, platform: Platform, origin_unix_s: float
) -> tuple[list[Outage], list[str]]:
    """The outages on the platform's nodes that are not over when the simulation starts, and notes."""
    outages, strangers = [], set()
    for event in read_events(path, options):
        strangers |= {name for name in event.nodes if name not in platform.node_by_name}
        cores = platform.cores_of(platform.node_by_name[name] for name in event.nodes if name not in strangers)
        start_s, end_s = max(0.0, event.start_s - origin_unix_s), event.end_s - origin_unix_s
        if cores and end_s > start_s:
            outages.append(Outage("failure" if event.is_down else "drain", start_s, end_s, cores))
    if not strangers:
        return outages, []
    return outages, [
        f"Events of {counted(len(strangers), 'node')} not in the platform, such as {min(strangers)}, are ignored."
    ]


def _failures(
    section: FailureSection, platform: Platform, span_s: tuple[float, float], seed: int, number: int
) -> Iterator[Outage]:
    nodes, length_s = chosen_nodes(section.nodes, platform), section.length_s or inf
    if (section.at_s is None) == (section.mean_interval_s is None):
        remedy = 'give at = "2h" for one failure, or every = "90d" for each node\'s mean time between failures'
        raise InputError("a failure needs exactly one of at and every", remedy)
    if section.at_s is not None:
        yield Outage("failure", section.at_s, section.at_s + length_s, platform.cores_of(nodes), section.requeue)
        return
    assert section.mean_interval_s
    first_s, last_s = span_s
    if len(nodes) * (last_s - first_s) / (section.mean_interval_s + length_s) > MAX_RANDOM_FAILURES:
        raise InputError(f"this would be more than {MAX_RANDOM_FAILURES:,} failures", "make every longer")
    random = stream(seed, f"failures {number}")
    for node in nodes:
        time_s = first_s
        while (time_s := time_s + random.expovariate(1 / section.mean_interval_s)) < last_s:
            yield Outage("failure", time_s, time_s + length_s, platform.cores_of([node]), section.requeue)
            time_s += length_s
