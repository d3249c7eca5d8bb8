"""What each task of a workflow needs, how long it will take, and so which bundles could run it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from fallow.engine import health
from fallow.engine.bundle import TIME_MARGIN_S, Bundle
from fallow.engine.campaign import Campaign
from fallow.engine.cluster import Cluster
from fallow.engine.usage import Usage
from fallow.model.task_recipe import Needs, TaskRecipe


class FlowNeeds:
    """Holds for one revision of the campaign's terms. Tasks go by their position, from 0."""

    def __init__(self, campaign: Campaign, recipes: Sequence[TaskRecipe], clusters: Mapping[str, Cluster]) -> None:
        self.recipes = recipes
        self._campaign, self._clusters = campaign, clusters
        self._usage: dict[str, Usage] = defaultdict(Usage)  # by step; a new driver learns it anew
        terms = campaign.state.terms
        self._raised = {
            own: Needs(
                max(own.cores, terms.cores),
                max(own.gpus, terms.gpus),
                max(own.memory_bytes, terms.memory_bytes),
                max(own.time_s, terms.time_s or 0.0),
                max(own.retries, terms.retries),
            )
            for own in {recipe.needs for recipe in recipes}
        }

    def of(self, task: int) -> Needs:
        needs, setback = self._raised[self.recipes[task].needs], self._campaign.ready.setbacks.get(task + 1)
        if setback is not None and setback.memory_bytes > needs.memory_bytes:
            return replace(needs, memory_bytes=setback.memory_bytes)
        return needs

    def learn(self, task: int, run_s: float) -> None:
        self._usage[self.recipes[task].step].learn(run_s, 0.0, 0)

    def forecast_s(self, task: int, cluster: Cluster) -> tuple[float | None, float]:
        """The task's mean time if known, and the time that a bundle must have left to start it."""
        recipe, setback = self.recipes[task], self._campaign.ready.setbacks.get(task + 1)
        mean_s, need_s = recipe.expect_s, recipe.expect_s or 0.0
        if recipe.step in self._usage:
            mean_s, need_s = self._usage[recipe.step].forecast_s(0.0)
        if setback is not None:
            mean_s, need_s = mean_s and max(mean_s, setback.need_s), max(need_s, setback.need_s)
        return mean_s, need_s and min(need_s, cluster.longest_need_s(self.of(task).time_s))

    def may_lead(self, task: int, bundle: Bundle) -> bool:
        """Whether it is short enough for its children to wait in the bundle. An untimed step is, if all others were."""
        cluster, usage = self._clusters[bundle.state.cluster], self._campaign.state.usage
        if cluster.state.is_remote:
            # There, a task's inputs are sent along with its order.
            return False
        mean_s = self.forecast_s(task, cluster)[0]
        if mean_s is None:
            return bool(usage.count) and usage.longest_s < cluster.manner.horizon_s
        return mean_s < cluster.manner.horizon_s

    def most_in_hand(self, bundle: Bundle) -> int:
        cluster, cores = self._clusters[bundle.state.cluster], bundle.state.request.cores
        most = 0 if bundle.state.is_stalled else cluster.most_in_hand(self._campaign.state.usage.count, cores)
        mean_s = self._campaign.forecast_s(0.0)[0]
        return min(most, int(cluster.manner.horizon_s * cores / mean_s)) if mean_s else most

    def fits(self, task: int, bundle: Bundle) -> bool:
        """If it had the bundle to itself."""
        request, needs = bundle.state.request, self.of(task)
        fits_memory = not 0 < request.memory_bytes < needs.memory_bytes
        return needs.cores <= request.cores and needs.gpus <= request.gpus and fits_memory

    def fits_now(self, task: int, bundle: Bundle) -> bool:
        request, needs = bundle.state.request, self.of(task)
        return not bundle.cores or (
            needs.cores <= bundle.spare_cores
            and bundle.gpus + needs.gpus <= request.gpus
            and not 0 < request.memory_bytes < bundle.memory_bytes + needs.memory_bytes
        )

    def suits(self, task: int, bundle: Bundle, now_s: float) -> bool:
        """Whether the bundle could run it once its other tasks have made room."""
        campaign, state, left_s = self._campaign, bundle.state, bundle.left_s(now_s)
        setback = campaign.ready.setbacks.get(task + 1)
        return (
            self.fits(task, bundle)
            and campaign.may_run_on(state.cluster, setback)
            and (setback is None or not setback.is_alone or state.request.most_tasks == 1)
            and (left_s is None or self.forecast_s(task, self._clusters[state.cluster])[1] <= left_s - TIME_MARGIN_S)
            and not ((campaign.state.avoided or campaign.state.streaks) and health.is_benched(campaign, bundle.place))
        )
