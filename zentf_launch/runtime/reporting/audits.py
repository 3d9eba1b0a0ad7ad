"""The table that `--audit all` prints at exit."""

import os

from .report import aligned, printable
from .usage import sites

_HEADINGS = ["name", "kind", "where", "calls compared", "largest error", "limit", "result"]


def table() -> str:
    audited = [each for each in list(sites.values()) if each.audits]
    if not audited:
        return "zentf-run: audit: no call was replaced, so there was nothing to compare"
    rows = [
        [
            *(site.name, site.kind, os.path.basename(site.where or "-"), str(site.audits)),
            *(f"{site.largest_error:.1e}", f"{site.limit:.1e}"),
            f"FAILED: {site.failed_audit}" if site.failed_audit else "passed",
        ]
        for site in audited
    ]
    failed = sum(bool(site.failed_audit) for site in audited)
    title = f"zentf-run: audit: {len(audited) - failed} passed, {failed} failed"
    return "\n".join([title, *aligned([_HEADINGS, *(list(map(printable, x)) for x in rows)])])
