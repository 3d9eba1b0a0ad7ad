"""The shapes of a call's arguments, and patterns that stand for several of them."""

# None is an open size. Sizes without one are exact.
Shape = tuple[int | None, ...]
Sizes = tuple[Shape, ...]
# None is whatever the function accepts.
Pattern = Sizes | None


def widened(pattern: Pattern, sizes: Sizes) -> Pattern:
    """The narrowest pattern that fits both."""
    if pattern is None or list(map(len, pattern)) != list(map(len, sizes)):
        return None
    return tuple(
        tuple(a if a == b else None for a, b in zip(ours, theirs, strict=True))
        for ours, theirs in zip(pattern, sizes, strict=True)
    )


def fits(sizes: Sizes, pattern: Pattern) -> bool:
    return pattern is None or pattern == sizes or widened(pattern, sizes) == pattern


def is_exact(pattern: Pattern) -> bool:
    return pattern is not None and not any(None in shape for shape in pattern)
