"""The microcode formats of regdb/isa/encodings.json. regdb/isa/README.md describes that file."""

import json
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "regdb" / "isa"
ENCODINGS = json.loads((FOLDER / "encodings.json").read_text())
FAMILIES: list[str] = ENCODINGS["families"]
CHIPS: dict[str, str | None] = {
    chip["name"]: chip["family"] for chip in json.loads((FOLDER.parent / "chips.json").read_text())["chips"]
}


class Bits:
    """Where a field is."""

    def __init__(self, text: str) -> None:
        self.width = 0
        self.constant = 0  # The value when every bit in the instruction is clear.
        self.runs: list[tuple[int, int, int]] = []  # First bit in the instruction, first in the value, mask.
        for part in reversed(text.removeprefix("signed ").split(",")):
            if part.startswith("b"):
                self.constant |= int(part[1:], 2) << self.width
                self.width += len(part) - 1
                continue
            self.constant |= part.startswith("!") << self.width
            high, _, low = part.lstrip("!").partition(":")
            count = int(high) - int(low or high) + 1
            self.runs.append((int(low or high), self.width, (1 << count) - 1))
            self.width += count

    def get(self, word: int) -> int:
        return sum((word >> at & mask) << to for at, to, mask in self.runs) ^ self.constant

    def set(self, word: int, value: int) -> int:
        for at, to, mask in self.runs:
            word = word & ~(mask << at) | ((value ^ self.constant) >> to & mask) << at
        return word


@dataclass
class Format:
    name: str
    dwords: int = 0
    prefix: str = ""
    selectors: list[int] = field(default_factory=list)
    fields: dict[str, Bits] = field(default_factory=dict)

    def blank(self) -> int:
        """An instruction of this format with every field clear."""
        return int(self.prefix.replace(".", "0").ljust(32, "0"), 2)

    def matches(self, word: int) -> bool:
        return all(want in (".", bit) for want, bit in zip(self.prefix, f"{word & 0xFFFFFFFF:032b}"))

    def set(self, word: int, **values: int) -> int:
        """Skips the fields that this format lacks."""
        for name, value in values.items():
            if name in self.fields:
                word = self.fields[name].set(word, value)
        return word


def formats_of(family: str) -> dict[str, Format]:
    formats: dict[str, Format] = {}
    for entry in ENCODINGS["formats"]:
        first, _, last = entry["in"].partition("-")
        if FAMILIES.index(first) <= FAMILIES.index(family) <= FAMILIES.index(last or first):
            for name in entry["names"].split():
                known = formats.setdefault(name, Format(name))
                known.dwords = entry.get("dwords", known.dwords)
                known.prefix = entry.get("prefix", known.prefix)
                known.selectors = entry.get("selectors", known.selectors)
                for key, bits in entry.get("fields", {}).items():
                    if bits is None:
                        del known.fields[key]
                    else:
                        known.fields[key] = Bits(bits)
    return formats
