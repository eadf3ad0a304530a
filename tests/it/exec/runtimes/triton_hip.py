"""Launches Triton's kernels through HIP with no PyTorch. Import it before Triton."""

import ctypes
import os

# Before Triton, or the older libstdc++ that it loads would win.
hip = ctypes.CDLL(os.environ["TRITON_LIBHIP_PATH"])

import triton
from triton.backends.amd.driver import HIPDriver, HIPLauncher, HIPUtils


class Driver(HIPDriver):
    def __init__(self) -> None:
        self.utils, self.launcher_cls = HIPUtils(), HIPLauncher
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda _device: 0


triton.runtime.driver.set_active(Driver())
