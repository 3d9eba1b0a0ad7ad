"""What the machine is. Only this package reads /proc and /sys."""

from .description import Machine
from .probing import probe

__all__ = ["Machine", "probe"]
