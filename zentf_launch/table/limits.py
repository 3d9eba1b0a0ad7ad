"""Refuses a table that would take the TOML parser minutes or gigabytes, before it starts."""

import re

MOST_ENTRIES, MOST_VALUES, DEEPEST = 30_000, 600_000, 16
_TEXTS = r'''""".*?(?:"{3,5}|\Z)|"[^"\n]*"?|''' + r"""'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*"""


def excess(text: str) -> str | None:
    """Which limit the text is past."""
    bare = re.sub(_TEXTS, "s", text.replace("\\\\", "").replace('\\"', ""), flags=re.DOTALL)
    if max(bare.lower().count("[[entry"), bare.count("{") // 3) > MOST_ENTRIES:
        return f"it has more than {MOST_ENTRIES:,} entries"
    if max(map(bare.count, "=,.[]}\n")) > MOST_VALUES:
        return f"it has more than {MOST_VALUES:,} values or lines"
    if re.search(rf"\.(?:[^.=,\n]*\.){{{DEEPEST}}}", bare):
        return f"it has a key more than {DEEPEST} levels deep"
    depth = 0
    for bracket in re.findall(r"[][{}]", bare):
        depth += 1 if bracket in "[{" else -1
        if depth > DEEPEST:
            return f"it has a value more than {DEEPEST} levels deep"
    return None
