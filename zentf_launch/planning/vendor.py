"""AMD's environment script, value for value, to compare against."""

from .request import Request
from .settings import Settings
from .threads import BARRIERS


def set_vendor(settings: Settings, request: Request) -> str:
    """Returns the precision. As in the script, nothing that the user set is kept."""
    inherited = request.precision is None and settings.environ.get("TF_ZENDNN_PLUGIN_BF16") == "1"
    amp = inherited or request.force_amp or request.precision == "amp"
    values: dict[str, object] = {
        "TF_ENABLE_ZENDNN_OPTS": 1,
        "TF_ENABLE_ONEDNN_OPTS": 0,
        "OMP_NUM_THREADS": request.threads or 128,
        "OMP_PROC_BIND": "FALSE",
        "OMP_DYNAMIC": "FALSE",
        "OMP_WAIT_POLICY": "ACTIVE",
        "KMP_BLOCKTIME": 1,
        "KMP_AFFINITY": "granularity=fine,compact,1,0",
        "KMP_TPAUSE": 0,
        **dict.fromkeys(BARRIERS, "dist,dist"),
        "ZENDNNL_MATMUL_ALGO": 4 if amp else 1,
        "USE_ZENDNN_MATMUL_DIRECT": 1,
    }
    if amp:
        values["TF_ZENDNN_PLUGIN_BF16"] = 1
    for name, value in values.items():
        settings.force(name, value, "AMD's script")
    settings.warnings.append(
        "--vendor-settings leaves zentf's weight caches on, so training and any change of weights "
        "give wrong answers; use it only to compare"
    )
    return "amp" if amp else "fp32"
