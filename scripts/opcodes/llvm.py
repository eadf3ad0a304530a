"""Asks llvm-mc what instructions are."""

import os
import re
import subprocess
from collections.abc import Iterable

# An instruction and its length in dwords.
Code = tuple[int, int]

# Follows each instruction, in case it takes a literal. Where it does not, this is a harmless s_nop.
LITERAL = 0xBF801234
SEPARATOR = 0xBF807ABC

# gfx1012 is gfx1010 with the dot products that its siblings have.
CPUS = {"gfx1010": "gfx1012"}


def commands(family: str) -> list[list[str]]:
    """Each is asked about the opcodes that those before it lack."""
    flags = ["-triple=amdgcn-amd-amdhsa", f"-mcpu={CPUS.get(family, family)}", "-disassemble"]
    old, new = ["llvm-mc-19", *flags], ["llvm-mc-22", *flags]
    if family == "gfx950":
        return [new]
    if family == "gfx1250":
        return [new, [*new, "-mattr=+real-true16"]]
    return [old, [*new, "-mattr=+real-true16"]] if re.match("gfx1[12]", family) else [old]


def sibling_command(chip: str) -> list[str]:
    """LLVM 22 has dropped two names."""
    tool = "llvm-mc-19" if chip in ("gfx940", "gfx941") else "llvm-mc-22"
    return [tool, "-triple=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-disassemble"]


def block(word: int, dwords: int) -> str:
    """Brackets keep llvm-mc from resuming in the middle of an invalid instruction."""
    return "[0x" + word.to_bytes(4 * dwords, "little").hex(" ").replace(" ", " 0x") + "]"


def disassemble(command: list[str], wanted: Iterable[Code]) -> dict[Code, str]:
    """The text of each instruction, empty where LLVM rejects it or complains of an operand."""
    codes = list(dict.fromkeys(wanted))
    separator = block(SEPARATOR, 1)
    source = "".join(
        f"{block(word | (LITERAL << 32 | LITERAL) << 32 * n, n + 2)}\n{separator}\n" for word, n in codes
    )
    result = subprocess.run(
        command,
        input=source,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"LLVM_DISABLE_SYMBOLIZATION": "1", "PATH": os.environ["PATH"]},
        text=True,
        check=False,
    )
    answers = result.stdout.removeprefix("\t.text\n").split(f"\ts_nop {SEPARATOR & 0xFFFF:#x}\n")[:-1]
    if result.returncode < 0 and len(codes) == 1:
        return {codes[0]: ""}
    if result.returncode < 0:
        # Some invalid words crash it.
        half = len(codes) // 2
        return disassemble(command, codes[:half]) | disassemble(command, codes[half:])
    if len(answers) != len(codes):
        raise SystemExit(f"{' '.join(command)} stopped after {len(answers)} of {len(codes)} instructions")
    lines = (answer.partition("\n")[0].strip() for answer in answers)
    return {code: "" if re.search(r"/\*|;", line) else line for code, line in zip(codes, lines)}


def split(text: str) -> tuple[str, list[str], list[str]]:
    """An instruction's mnemonic, operands and modifiers."""
    mnemonic, _, rest = text.partition(" ")
    words = re.findall(r"(?:[^\s,(\[]|\([^)]*\)|\[(?:[^\[\]]|\[[^\]]*\])*\])+", rest)
    is_modifier = re.compile(
        r"\w+:|(glc|slc|dlc|scc|sc[01]|nt|gds|lds|tfe|lwe|offen|idxen|unorm|da|r128"
        r"|[ad]16|clamp|nv|scale_offset|matrix_._reuse|high|done|compr|vm|row_en)$"
    ).match
    count = next((n for n, word in enumerate(words) if is_modifier(word)), len(words))
    return mnemonic, words[:count], words[count:]
