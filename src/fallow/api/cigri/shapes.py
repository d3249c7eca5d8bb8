"""What all of CiGri's documents share, and the way from its numbers to campaigns."""

import contextlib
import getpass
import time
from typing import Any

from fallow.model.campaign import CampaignSpec
from fallow.model.errors import InputError, UnknownName
from fallow.store import campaigns, clusters
from fallow.store.home import Home

Document = dict[str, Any]

# A job's number holds its campaign's and its task's.
_JOBS_PER_CAMPAIGN = 10**9


def numbered_campaigns(home: Home) -> dict[int, CampaignSpec]:
    found = {}
    for name in campaigns.names(home):
        with contextlib.suppress(InputError):
            spec = campaigns.read_spec(home.campaigns / name)
            if spec.recipe.cigri_number is not None:
                found[spec.recipe.cigri_number] = spec
    return dict(sorted(found.items()))


def spec_of(number: int) -> CampaignSpec:
    if (spec := numbered_campaigns(Home.find()).get(number)) is None:
        raise UnknownName(f"there is no campaign {number}", "gridstat lists the unfinished ones")
    return spec


def job_number(campaign: int, task: int) -> int:
    return campaign * _JOBS_PER_CAMPAIGN + task


def campaign_and_task(job: int) -> tuple[int, int]:
    return divmod(job, _JOBS_PER_CAMPAIGN)


def cluster_numbers() -> dict[str, int]:
    return {name: number for number, name in enumerate(clusters.names(Home.find()), start=1)}


def links(base: str, **paths: str) -> list[Document]:
    return [{"rel": relation, "href": base + path} for relation, path in paths.items()]


def date(time_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_s))


def accepted(message: str) -> Document:
    return {"status": 202, "title": "Accepted", "message": message}


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"
