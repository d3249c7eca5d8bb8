"""From the power sections to a policy, the nodes' figures and the tariffs."""

from dataclasses import asdict
from math import inf

from msgspec.structs import replace

from fallow.formats.scenarios import values
from fallow.formats.scenarios.power_sections import NodePowerSection, PowerSection
from fallow.formats.scenarios.scenario import Scenario
from fallow.formats.tariffs import read_tariff
from fallow.model.errors import InputError, unknown_name
from fallow.model.limits import MAX_POWERED_CORES
from fallow.model.node_masks import NodeMasks
from fallow.model.platform import Platform, chosen_nodes
from fallow.model.plugins import file_of, users_code
from fallow.model.power import MODELS, Tariff
from fallow.policies.parameters import arguments_for, parameter_names
from fallow.policies.power import BUILT_IN_POLICIES, find_power_policy
from fallow.policies.power.observation import PowerPolicy


def power_policy_of(scenario: Scenario, notes: list[str]) -> PowerPolicy:
    """A key of another built-in policy is noted and ignored, so that one file serves to compare them."""
    if not scenario.has("power"):
        return PowerPolicy()
    section = scenario.section(PowerSection)
    try:
        factory = find_power_policy(section.policy)
    except InputError as error:
        raise scenario.placed(error, "power", "policy") from None
    own, arguments = parameter_names(factory), dict[str, object]()
    for key, value in section.parameters.items():
        try:
            if key in own:
                is_never = key == "idle" and value in ("never", "inf", inf)
                arguments |= {own[key]: inf} if is_never else arguments_for(factory, {key: value})
            elif key in (others := _keys_of_built_in_policies()):
                notes.append(f"power.{key} was ignored, since the policy {section.policy} has no such key.")
            else:
                declared = (it.name for it in values.keys_of(PowerSection).values())
                raise unknown_name("key", key, {*declared, *own, *others})
        except InputError as error:
            raise scenario.placed(error, "power", key) from None
    if section.policy == "budget" and "energy" not in arguments:
        notes.append(f"The budget is {factory.energy} of what all nodes draw when computing; power.energy sets it.")
    try:
        with users_code(file_of(section.policy, factory)):
            policy: PowerPolicy = factory(**arguments)
    except InputError as error:
        blamed = [key for key in section.parameters if error.cause.startswith(key)] or ["policy"]
        raise scenario.placed(error, "power", blamed[0]) from None
    return policy


def powered_nodes(scenario: Scenario, platform: Platform) -> NodeMasks:
    """`[[node_power]]` goes over the platform's own figures, and those over the named model."""
    if platform.cores > MAX_POWERED_CORES:
        error = InputError(f"energy is counted for at most {MAX_POWERED_CORES:,} cores", "take a part of the platform")
        raise scenario.placed(error, "power")
    default = MODELS[scenario.section(PowerSection).model]
    models = [node.power or default for node in platform.nodes]
    for position, section in enumerate(scenario.sections(NodePowerSection)):
        figures = {name: value for name, value in asdict(section).items() if value is not None and name != "nodes"}
        try:
            numbers = chosen_nodes(section.nodes, platform)
        except InputError as error:
            raise scenario.placed(error, "node_power", position, "nodes") from None
        for number in numbers:
            can_sleep = models[number].can_sleep or "off_w" in figures
            model = models[number] = replace(models[number], can_sleep=can_sleep, **figures)
            if model.can_sleep and not model.off_w <= model.idle_w <= model.computing_w:
                cause = f"off, idle and computing are {model.off_w:g}, {model.idle_w:g} and {model.computing_w:g} W"
                raise scenario.placed(InputError(cause, "give all three, in rising order"), "node_power", position)
    return NodeMasks(platform, models)


def tariffs_of(scenario: Scenario, epoch_s: float | None) -> dict[str, Tariff]:
    """`price` and `carbon`, where given. `epoch_s` is the Unix time of second 0, if that is known."""
    section, tariffs = scenario.section(PowerSection), {}
    for name, steps, file, threshold in (
        ("price", section.price, section.price_file, section.bundles_below_price),
        ("carbon", section.carbon, section.carbon_file, section.bundles_below_carbon),
    ):
        if steps and file:
            error = InputError(f"the {name} comes both from {name} and from a file", "keep one of the two")
            raise scenario.placed(error, "power", name)
        if threshold is not None and not (steps or file):
            error = InputError(f"there is no {name} to compare with", f"add {name} or {name}_file")
            raise scenario.placed(error, "power", f"bundles_below_{name}")
        if steps := read_tariff(file, name, epoch_s) if file else steps:
            if section.repeat_s and steps[-1][0] - steps[0][0] >= section.repeat_s:
                error = InputError(f"the {name} spans more than the time after which it repeats", "lengthen repeat")
                raise scenario.placed(error, "power", "repeat")
            tariffs[name] = Tariff(tuple(it[0] for it in steps), tuple(it[1] for it in steps), section.repeat_s)
    return tariffs


def _keys_of_built_in_policies() -> set[str]:
    return {key for name in BUILT_IN_POLICIES for key in parameter_names(find_power_policy(name))}
