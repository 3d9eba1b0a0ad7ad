"""Turns an exit status of 0 into 3, if an audit has failed in any of the program's processes."""

import contextlib
import os
import tempfile

from .init import stay_as_parent

FAILED_AUDIT = 3


def watch_for_failures() -> dict[str, str]:
    """Returns in a child, with the variable that names the file in which failures are noted."""
    descriptor, path = tempfile.mkstemp(prefix="zentf-audit-")

    def final_status(status: int) -> int:
        has_failed = os.fstat(descriptor).st_size > 0
        with contextlib.suppress(OSError):
            os.unlink(path)
        return status or FAILED_AUDIT * has_failed

    stay_as_parent(final_status)
    os.close(descriptor)
    return {"ZENTF_LAUNCH_FAILED_AUDITS": path}
