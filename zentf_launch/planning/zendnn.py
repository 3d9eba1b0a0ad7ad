"""ZenDNN's variables: its weight caches, and its algorithm for matmuls."""

from ..errors import LaunchError
from .request import Request
from .settings import Settings

AMP_ALGORITHMS = ("4", "5")
_NEED_DIRECT_API = ("0", "3", "6", "8", "auto")
_STALE = "keeps weights by address, which gives wrong answers once they change"


def set_caches(settings: Settings, in_use: bool) -> None:
    """Also for an unused plugin, because the program may switch it on by itself."""
    for name in ("ZENDNNL_MATMUL_WEIGHT_CACHE", "ZENDNNL_CONV_WEIGHT_CACHE"):
        settings.offer(
            name,
            0,
            f"the cache {_STALE}",
            lambda theirs: (
                f"turns on a weight cache that {_STALE}" if in_use and theirs != "0" else None
            ),
        )
    if in_use:
        settings.offer(
            "ZENDNNL_CONFIG_FILE",
            None,
            "a file would replace the algorithm and cache variables",
            lambda theirs: "replaces the algorithm and can turn the weight cache back on",
        )


def _algorithm_harm(theirs: str) -> str | None:
    valid = theirs == "auto" or theirs in map(str, range(12))
    return None if valid else "is not an algorithm that ZenDNN parses (0 to 11, or auto)"


def set_matmul(
    settings: Settings, request: Request, amp: bool, tuned: tuple[str, str] | None
) -> None:
    name = "ZENDNNL_MATMUL_ALGO"
    algo, reason = "5", "measured fastest of 1, 4 and 5 with the weight cache off"
    if amp:
        algo, reason = "4", "AMP allows only 4 or 5"
    if tuned and (not amp or tuned[0] in AMP_ALGORITHMS):
        algo, reason = tuned
    theirs = settings.inherited(name)
    if request.algo:
        if amp and request.algo not in AMP_ALGORITHMS:
            raise LaunchError(f"AMP allows only --matmul-algo 4 or 5, not {request.algo}")
        settings.force(name, None if request.algo == "none" else request.algo, "--matmul-algo")
    elif amp and theirs and theirs not in AMP_ALGORITHMS:
        settings.force(name, algo, reason)
        settings.warnings.append(f"{name}={theirs} is not allowed with AMP; using {algo}")
    else:
        settings.offer(name, None if algo == "none" else algo, reason, _algorithm_harm)
    direct, needs_direct = "USE_ZENDNN_MATMUL_DIRECT", settings.values[name] in _NEED_DIRECT_API
    if needs_direct and request.algo:
        settings.force(direct, 1, f"algorithm {request.algo} needs the direct API")
    else:
        settings.offer(
            direct,
            1,
            "the low-overhead API",
            lambda theirs: (
                "turns off the API that the algorithm needs"
                if needs_direct and theirs != "1"
                else None
            ),
        )
