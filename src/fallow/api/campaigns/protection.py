"""Check a campaign's `--protect` before anything is stored."""

import os

from msgspec.structs import replace

from fallow.model.campaign import Terms
from fallow.model.errors import InputError
from fallow.model.settings import Site
from fallow.policies.harvest import BUILT_IN_CONTROLLERS, find_controller
from fallow.runner.sensing import nameless_file
from fallow.store import clusters
from fallow.store.home import Home


def protected_terms(home: Home, terms: Terms, given: str | None, site: Site) -> Terms:
    """`terms` with the folder that was given, if any. An empty one ends the protection."""
    if given is None and terms.protect is None:
        return terms
    settings = [clusters.read(home, place, site) for place in terms.all_clusters]
    if given is not None:
        is_here = not all(it.ssh for it in settings)
        terms = replace(terms, protect=(probed_folder(given) if is_here else _remote(given)) if given else None)
    for name in {terms.controller or it.controller for it in settings} & BUILT_IN_CONTROLLERS.keys():
        if terms.protect and not getattr(find_controller(name), "reads_load", False):
            remedy = "use auto or one of the load controllers, or give --protect ''"
            raise InputError(f"the controller {name} ignores the file server", remedy, path="--protect")
    return terms


def probed_folder(given: str) -> str:
    folder = os.path.abspath(os.path.expanduser(given))
    if not os.path.isdir(folder):
        raise InputError(f"{folder} is not a folder", "give one on the shared file system", path="--protect")
    try:
        # Permissions do not tell of a quota, or of root being nobody to the server.
        os.close(nameless_file(folder))
    except OSError as error:
        cause = f"the probe cannot write in {folder} ({error.strerror})"
        raise InputError(cause, "give a folder of your own there", path="--protect") from None
    return folder


def _remote(given: str) -> str:
    if not given.startswith(("/", "~")):
        raise InputError(f"{given!r} is not a full path", "give the path as the cluster has it", path="--protect")
    return given
