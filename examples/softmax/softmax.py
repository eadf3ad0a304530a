"""A softmax over rows, with a bug. Running this file with Triton 3.9 and NumPy rebuilds the files beside it."""

import json
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def softmax(out: tl.tensor, x: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    row = tl.load(x + at, mask=column < columns, other=0.0)
    powers = tl.exp(row - tl.max(row, axis=0))
    total = tl.sum(powers, axis=0)
    tl.store(out + at, powers / total, mask=column < columns)


def main() -> None:
    here = Path(__file__).resolve().parent
    signature = {"out": "*fp32", "x": "*fp32", "columns": "i32", "BLOCK": "constexpr"}
    softmax.file_name = "softmax.py"
    source = ASTSource(softmax, signature, {"BLOCK": 64})
    compiled = triton.compile(source, target=GPUTarget("hip", "gfx942", 64), options={"num_warps": 1})
    # The builder's folder leaves the line table, and every offset stays.
    folder = bytes(Path(triton.__file__).parent)
    code = compiled.asm["hsaco"].replace(folder, b"triton".ljust(len(folder), b"/"))
    (here / "softmax.hsaco").write_bytes(code)
    kept = ["name", "arch", "triton_version", "num_warps", "shared"]
    kept += ["global_scratch_size", "profile_scratch_size"]
    facts = {key: getattr(compiled.metadata, key) for key in kept}
    (here / "softmax.json").write_text(json.dumps(facts) + "\n")

    x = np.random.default_rng(1).normal(size=(4, 50)).round(2).astype(np.float32)
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    np.save(here / "x.npy", x)
    np.save(here / "expected.npy", powers / powers.sum(axis=1, keepdims=True))


if __name__ == "__main__":
    main()
