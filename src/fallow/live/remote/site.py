"""What holds on a remote host: its site's rules, as on its login node, and where a campaign's folder may be."""

import os

from fallow.clusters.base import Scheduler
from fallow.model.campaign import Recipe
from fallow.model.task_maker import inside
from fallow.store import clusters
from fallow.store.home import Home


def look_around(home: Home, scheduler: Scheduler) -> None:
    """Learn a remote host's folder, file system and rules. One round trip; raises ClusterUnavailable."""
    if scheduler.settings.ssh:
        from fallow.clusters.ssh.exchange import SshExchange

        assert isinstance(scheduler.exchange, SshExchange)
        clusters.keep_remote_site(
            home, scheduler.settings.name, bytes.fromhex(scheduler.exchange.look_around().site_hex)
        )


def folders_to_try(recipe: Recipe) -> list[str]:
    """The same path, then the same below the home folder. Inputs never go into a folder that was guessed."""
    if recipe.inputs:
        return []
    below_home = inside(os.path.expanduser("~"), recipe.folder)
    return [recipe.folder, *([f"~/{below_home}"] if below_home else [])]
