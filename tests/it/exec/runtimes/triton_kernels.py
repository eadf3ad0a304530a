"""Softmax, a matrix product and attention in Triton, with ragged edges, compared with NumPy."""

import ctypes

from triton_hip import hip

# isort: split
import numpy as np
import triton
import triton.language as tl


class Tensor:
    """Device memory. One with no values is left as hipMalloc gives it."""

    def __init__(self, like: np.ndarray, *, filled: bool = True) -> None:
        self.host, self.dtype, self.pointer = like.copy(), like.dtype.name, ctypes.c_void_p()
        self.size = ctypes.c_size_t(like.nbytes)
        assert hip.hipMalloc(ctypes.byref(self.pointer), self.size) == 0
        assert (
            not filled
            or hip.hipMemcpyHtoD(self.pointer, ctypes.c_void_p(self.host.ctypes.data), self.size) == 0
        )

    def data_ptr(self) -> int:
        return self.pointer.value or 0

    def ptr_range(self) -> int:
        return self.size.value

    def expect(self, wanted: np.ndarray) -> None:
        assert hip.hipDeviceSynchronize() == 0
        assert hip.hipMemcpyDtoH(ctypes.c_void_p(self.host.ctypes.data), self.pointer, self.size) == 0
        np.testing.assert_allclose(self.host, wanted, rtol=2e-2, atol=2e-2)


@triton.jit
def softmax(out: tl.tensor, source: tl.tensor, columns: tl.tensor, block: tl.constexpr) -> None:
    column = tl.arange(0, block)
    at = tl.program_id(0) * columns + column
    row = tl.load(source + at, mask=column < columns, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0), mask=column < columns)


@triton.jit
def matmul(out: tl.tensor, left: tl.tensor, right: tl.tensor, size: tl.tensor, block: tl.constexpr) -> None:
    rows = tl.program_id(0) * block + tl.arange(0, block)[:, None]
    columns = tl.program_id(1) * block + tl.arange(0, block)[None, :]
    total = tl.zeros((block, block), tl.float32)
    for start in range(0, size, 32):
        inner = start + tl.arange(0, 32)
        a = tl.load(
            left + rows * size + inner[None, :], mask=(rows < size) & (inner[None, :] < size), other=0
        )
        b = tl.load(
            right + inner[:, None] * size + columns, mask=(inner[:, None] < size) & (columns < size), other=0
        )
        total = tl.dot(a, b, total)
    tl.store(out + rows * size + columns, total.to(tl.float16), mask=(rows < size) & (columns < size))


@triton.jit
def attention(
    out: tl.tensor, q: tl.tensor, k: tl.tensor, v: tl.tensor, count: tl.tensor, width: tl.constexpr
) -> None:
    rows, dimension = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None], tl.arange(0, width)[None, :]
    queries = tl.load(q + rows * width + dimension, mask=rows < count, other=0)
    peak, weight = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
    total = tl.zeros((64, width), tl.float32)
    for start in range(0, count, 32):
        others = start + tl.arange(0, 32)
        at, inside = others[:, None] * width + dimension, others[:, None] < count
        scores = tl.dot(queries, tl.trans(tl.load(k + at, mask=inside, other=0)))
        scores = tl.where(others[None, :] < count, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        powers, scale = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = tl.dot(powers.to(tl.float16), tl.load(v + at, mask=inside, other=0), total * scale[:, None])
        peak, weight = higher, weight * scale + tl.sum(powers, 1)
    tl.store(out + rows * width + dimension, (total / weight[:, None]).to(tl.float16), mask=rows < count)


def normalised(rows: np.ndarray) -> np.ndarray:
    powers = np.exp(rows.astype(np.float64))
    return powers / powers.sum(1, keepdims=True)


random = np.random.default_rng(1)
rows = random.uniform(-1, 1, (5, 781)).astype(np.float32)
for warps in [1, 4]:
    result = Tensor(rows, filled=False)
    softmax[(5,)](result, Tensor(rows), 781, 1024, num_warps=warps)
    result.expect(normalised(rows))

left, right = random.uniform(-1, 1, (2, 80, 80)).astype(np.float16)
result = Tensor(left, filled=False)
matmul[(2, 2)](result, Tensor(left), Tensor(right), 80, 64)
result.expect(left.astype(np.float32) @ right)

q, k, v = random.uniform(-1, 1, (3, 100, 32)).astype(np.float16)
result = Tensor(q, filled=False)
attention[(2,)](result, Tensor(q), Tensor(k), Tensor(v), 100, 32)
result.expect(normalised(q.astype(np.float32) @ k.T) @ v)
print("ok")
