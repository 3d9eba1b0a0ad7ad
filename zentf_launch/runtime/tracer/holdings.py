"""Whether a model holds anything of the user's, as far as that shows without calling it."""

from typing import Any

from ..compat import core
from .python import values
from .python.values import SCALARS, Sort, sort_of


def _parts(value: Any) -> list[Any]:
    found, sort = [], sort_of(value)
    if sort is Sort.WRAPPER:
        found += [member for _, member in values.members_of(value)]
    if sort is Sort.CONTAINER:
        found += [x for view in values.views_of(core.storage_of(value)) for x in view]
    if values.has_watched_attributes(value):
        found += (values.attributes_of(value) or {}).values()
    return found


def is_library_alone(model: Any) -> bool:
    """Whether a model's layers, losses, metrics and the functions in them are all a library's."""
    pending, seen = [model], {id(model)}
    for value in pending:
        if sort_of(value) is not Sort.MODULE and values.is_users(value):
            return False
        new = {id(x): x for x in _parts(value) if type(x) not in SCALARS and id(x) not in seen}
        seen.update(new)
        pending += new.values()
    return True
