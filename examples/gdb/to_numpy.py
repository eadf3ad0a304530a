"""Reads a wave's values into NumPy arrays, for gdb's `python` command."""

import gdb
import numpy as np


def register_array(name: str, dtype: str = "u4") -> np.ndarray:
    """A vector register, with one element for each lane."""
    value = gdb.parse_and_eval(f"${name}.u")
    count = int(gdb.parse_and_eval("$_lane_count"))
    return np.array([int(value[lane]) for lane in range(count)], "u4").view(dtype)


def lane_array(expression: str) -> np.ndarray:
    """The expression's value in each active lane, as a float."""
    focus, active = (int(gdb.parse_and_eval(name)) for name in ("$lane", "$exec"))
    values = []
    try:
        for lane in (lane for lane in range(64) if active >> lane & 1):
            gdb.execute(f"set $lane = {lane}")
            values.append(float(gdb.parse_and_eval(f"(double) ({expression})")))
    finally:
        gdb.execute(f"set $lane = {focus}")
    return np.array(values)


def memory_array(pointer: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """What a pointer or an array leads to, in global memory, LDS or scratch."""
    address = int(gdb.parse_and_eval(f"(unsigned long) &({pointer})[0]"))
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    return np.frombuffer(gdb.selected_inferior().read_memory(address, size), dtype).reshape(shape)
