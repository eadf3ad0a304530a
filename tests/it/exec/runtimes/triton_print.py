"""A Triton kernel that prints, launched through HIP with no PyTorch."""

import ctypes
import os

# Before Triton, or the older libstdc++ that it loads would win.
hip = ctypes.CDLL(os.environ["TRITON_LIBHIP_PATH"])

import triton
import triton.language as tl
from triton.backends.amd.driver import HIPDriver, HIPLauncher, HIPUtils


class Driver(HIPDriver):
    def __init__(self) -> None:
        self.utils, self.launcher_cls = HIPUtils(), HIPLauncher
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda _device: 0


class Words:
    """Managed memory, in the guise of a tensor."""

    dtype = "int32"

    def __init__(self, count: int) -> None:
        self.values = ctypes.POINTER(ctypes.c_int)()
        assert hip.hipMallocManaged(ctypes.byref(self.values), ctypes.c_size_t(4 * count), 1) == 0

    def data_ptr(self) -> int:
        return ctypes.addressof(self.values.contents)


@triton.jit
def squares(out: tl.tensor, count: tl.constexpr) -> None:
    index = tl.arange(0, count)
    tl.device_print("square", index * index)
    tl.store(out + index, index * index)


triton.runtime.driver.set_active(Driver())
words = Words(64)
squares[(1,)](words, 64, num_warps=1)
assert hip.hipDeviceSynchronize() == 0
assert words.values[:64] == [index * index for index in range(64)]
print("ok")
