"""Arms the hook, then hands over to the sitecustomize that this one hides.

Every child process reads this file, under whatever Python it runs, so it uses no new syntax.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
try:
    if sys.hexversion >= 0x030A0000 and "ZENTF_LAUNCH_RUNTIME" in os.environ:
        __import__("_zentf_launch_import_hook").arm()
finally:
    sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]

_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if "sitecustomize" not in str(_error):
        raise
    sys.modules["sitecustomize"] = _this
