"""What GPUs share: schedules, the mapping of users' loops, phases, and the host's part of them."""

from uop_codegen.gpu.host.device import GridDevice, GridQueue, batch_launches
from uop_codegen.gpu.host.launches import Launch

__all__ = ["GridDevice", "GridQueue", "Launch", "batch_launches"]
