"""The load controllers' parameters, for a model of the load against the tasks submitted per cycle."""

import contextlib

from fallow.control.plants import FirstOrder
from fallow.control.tuning import tune_pid
from fallow.model.errors import InputError

# Tried in turn when no settling time is asked for. A load average is noisy, so none is quick.
_SETTLING_CYCLES = (16, 32, 64, 128, 400, 1000)


def load_parameters(model: FirstOrder, settling_s: float | None, overshoot: float) -> dict[str, dict[str, float]]:
    """By controller. Empty if the load does not rise and level off."""
    if model.b <= 0 or model.a >= 1:
        return {}
    for aim_s in [settling_s] if settling_s else [cycles * model.period_s for cycles in _SETTLING_CYCLES]:
        try:
            pi = tune_pid(model, aim_s, overshoot).law
            break
        except InputError as error:
            if settling_s:
                raise error.at("--settling") from None
    else:
        return {}
    found = {"load-pi": {"kp": pi.kp, "ki": pi.ki}}
    with contextlib.suppress(InputError):
        pid = tune_pid(model, aim_s, overshoot, derivative=True).law
        found["load-pid"] = {"kp": pid.kp, "ki": pid.ki, "kd": pid.kd}
    modelled = {"a": model.a, "b": model.b, "settling_cycles": aim_s / model.period_s}
    found["load-rst"] = modelled | {"delay": model.delay_cycles}
    found["load-adaptive"] = modelled
    if pi.kp > 0 and pi.ki < 2 * pi.kp:
        # The intelligent P is a PI whose proportional part acts on the reading alone.
        found["load-model-free"] = {"alpha": 1 / pi.kp, "kp": pi.ki / pi.kp}
    return found
