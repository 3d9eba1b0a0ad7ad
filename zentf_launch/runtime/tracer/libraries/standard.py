"""Python's built-ins and standard library."""

import builtins
import fractions
import pathlib
import random
import re
import types
import typing

from .contract import Adapter, under, words

_EXCEPTIONS = [
    name for name, x in vars(builtins).items() if isinstance(x, type) and issubclass(x, Exception)
]
# The methods that leave a built-in container as it was.
READERS = words(
    """get keys values items copy index count union intersection difference symmetric_difference
    issubset issuperset isdisjoint __getitem__ __contains__ __len__ __iter__"""
)

ADAPTER = Adapter(
    entry_points=under(
        "builtins",
        """abs all any bin bool bytes callable chr complex dict divmod enumerate filter float format
        frozenset hex int isinstance issubclass iter len list map max min next ord pow range repr
        reversed round set slice sorted str sum super tuple type zip object.__init__ """
        + " ".join(_EXCEPTIONS),
    )
    | under(
        "_operator",
        """abs add and_ eq floordiv ge getitem gt index invert itemgetter le lt matmul mod mul ne
        neg not_ or_ pos pow sub truediv truth xor""",
    )
    | under(
        "itertools",
        """accumulate chain combinations compress count cycle dropwhile islice pairwise permutations
        product repeat starmap takewhile zip_longest""",
    )
    | under(
        "collections",
        """OrderedDict defaultdict deque UserDict.__getitem__ UserDict.__contains__ UserDict.get
        UserDict.__len__ UserDict.__iter__ abc.Mapping""",
    )
    | under("_collections_abc", "Mapping Sequence.index Sequence.count")
    | words(
        """math cmath _functools.reduce functools.partial functools.reduce operator.itemgetter
        typing.cast types.SimpleNamespace"""
    ),
    plain_classes=words(
        """abc.ABC typing.Generic typing.Protocol enum argparse.Namespace argparse._AttributeHolder
        collections.UserDict collections.UserList collections.abc _collections_abc"""
    ),
    value_types=(
        *(range, slice, types.EllipsisType, types.NotImplementedType, types.UnionType),
        *(types.GenericAlias, type(typing.Sequence), fractions.Fraction, pathlib.PurePath),
        *(re.Pattern, types.GetSetDescriptorType, types.MemberDescriptorType),
    ),
    counters={"it draws from Python's random stream": random.getstate},
)
