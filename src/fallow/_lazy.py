"""Names of a public module that are imported on first use."""

import importlib
from collections.abc import Callable
from typing import Any


def lazy_attributes(
    public: str, names_by_module: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of the module `public`. The names of one module are separated by spaces."""
    module_by_name = {name: module for module, names in names_by_module.items() for name in names.split()}

    def attribute(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(f"module {public!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"fallow.{module_by_name[name]}"), name)

    return attribute, lambda: sorted(module_by_name)
