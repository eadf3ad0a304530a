"""tinygrad with its default settings: it finds the GPU, and drives it through PM4 and SDMA queues of its own."""

from tinygrad import Device, Tensor

assert Device.DEFAULT == "AMD", Device.DEFAULT
rows = [[float(row * column % 7) for column in range(20)] for row in range(20)]
gram = [[sum(a * b for a, b in zip(left, right, strict=True)) for right in rows] for left in rows]
assert (Tensor(rows) @ Tensor(rows).T).tolist() == gram
print("ok")
