"""The names that a format defines, in any letter case. An optional one would otherwise be passed over in silence."""

from typing import Any


class Spellings:
    def __init__(self, names: str) -> None:
        """`names` has spaces between them."""
        self._names = frozenset(names.split())
        self._by_folded = {name.casefold(): name for name in self._names}

    def of(self, name: str) -> str:
        """As the format spells it, or unchanged if the format has no such name."""
        return name if name in self._names else self._by_folded.get(name.casefold(), name)

    def keys_in(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Beside the right spelling, another is a key of the author's own."""
        if self._names.issuperset(entry):
            return entry
        return {key if self.of(key) in entry else self.of(key): value for key, value in entry.items()}
