"""How a call reached a value from outside itself."""

from collections.abc import Iterator
from typing import NamedTuple


class Source(NamedTuple):
    """A name, or an attribute or item of another source. It prints as `self.cfg['scale']`."""

    key: object
    holder: "Source | None" = None
    is_item: bool = False

    def attribute(self, name: str) -> "Source":
        return Source(name, self)

    def item(self, key: object) -> "Source":
        # Any other key could be large, keep its object alive, or run the user's `__repr__`.
        return Source(key if type(key) in (str, int, bool) else ..., self, is_item=True)

    def names(self) -> Iterator[object]:
        """The attributes along its path, from the last to the first."""
        source: Source | None = self
        while source:
            if not source.is_item:
                yield source.key
            source = source.holder

    def __str__(self) -> str:
        if self.holder is None:
            return str(self.key)
        if self.is_item:
            return f"{self.holder}[{'...' if self.key is ... else repr(self.key)}]"
        return f"{self.holder}.{self.key}"


OWNER, ARGUMENTS = Source("self"), Source("arguments")
