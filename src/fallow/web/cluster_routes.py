"""The REST routes for clusters and for saved simulations."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from msgspec import Struct
from starlette.responses import Response

from fallow.api.clusters import cluster_history
from fallow.api.simulating.shelf import Comparison, SavedSimulation, Shelf
from fallow.web.replies import answers, answers_with, json_reply

router = APIRouter(prefix="/api")

Simulations = Annotated[list[str], Query(alias="name", description="A simulation; repeat it to compare.")]


class SimulationList(Struct):
    folder: str
    items: list[SavedSimulation]


@router.get("/clusters", responses=answers(list[cluster_history.ClusterStatus]), tags=["clusters"])
def list_clusters() -> Response:
    return json_reply(cluster_history.cluster_statuses())


@router.get("/clusters/{name}/timeline", responses=answers(list[cluster_history.ClusterPoint]), tags=["clusters"])
def get_timeline(
    name: str,
    last_s: Annotated[int | None, Query(ge=1, le=10**10, description="Default: all that is kept.")] = None,
    points: Annotated[int, Query(ge=1, le=1500)] = 240,
) -> Response:
    """Its cores, the use made of them and its file server's load, over time."""
    return json_reply(cluster_history.timeline(name, last_s, points))


@router.get("/clusters/{name}/decisions", responses=answers(list[cluster_history.Decision]), tags=["clusters"])
def list_cluster_decisions(name: str, limit: Annotated[int, Query(ge=1, le=1500)] = 20) -> Response:
    """What its controller saw and decided, newest first."""
    return json_reply(cluster_history.cluster_decisions(name, limit))


def _shelf(request: Request) -> Shelf:
    shelf: Shelf = request.app.state.shelf
    return shelf


@router.get("/simulations", responses=answers(SimulationList), tags=["simulations"])
def list_simulations(request: Request) -> Response:
    """Those saved under the folder that the server was given."""
    return json_reply(SimulationList(str(_shelf(request).folder), _shelf(request).simulations()))


@router.get("/simulations/comparison", responses=answers(Comparison), tags=["simulations"])
def compare_simulations(request: Request, names: Simulations) -> Response:
    """The figures and settings of one or more, side by side."""
    return json_reply(_shelf(request).compare(names))


@router.get(
    "/simulations/plots/{plot}",
    response_class=Response,
    responses=answers_with("image/png", "The plot") | {204: {"description": "They have nothing to show in it"}},
    tags=["simulations"],
)
def draw_plot(request: Request, plot: str, names: Simulations) -> Response:
    png = _shelf(request).plot(names, plot)
    return Response(status_code=204) if png is None else Response(png, media_type="image/png")
