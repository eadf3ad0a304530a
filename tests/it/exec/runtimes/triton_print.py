"""A Triton kernel that prints."""

import ctypes

from triton_hip import hip

# isort: split
import triton
import triton.language as tl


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


words = Words(64)
squares[(1,)](words, 64, num_warps=1)
assert hip.hipDeviceSynchronize() == 0
assert words.values[:64] == [index * index for index in range(64)]
print("ok")
