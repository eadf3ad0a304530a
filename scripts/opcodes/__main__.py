"""Regenerates regdb/isa/opcodes.txt by asking llvm-mc about every opcode of every format."""

import argparse
import difflib
import itertools
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from formats import CHIPS, FAMILIES, FOLDER
from names import operation
from probe import Row, bare, lacking, rows_of, symbols_of

HEADER = "# Written by `python3 scripts/opcodes`. README.md describes the syntax.\n"


def learn(family: str) -> list[Row]:
    rows = rows_of(family)
    return rows + symbols_of(family, rows)


def spans(numbers: list[tuple[str, int]]) -> str:
    """As `gfx803-gfx950:1 gfx1010:3`."""
    ordered = sorted((number, FAMILIES.index(family)) for family, number in numbers)
    runs = []
    for (number, _), run in itertools.groupby(enumerate(ordered), lambda at: (at[1][0], at[1][1] - at[0])):
        members = [family for _, (_, family) in run]
        runs.append((members[0], members[-1], number))
    return " ".join(
        f"{FAMILIES[first]}{'' if first == last else '-' + FAMILIES[last]}:{number}"
        for first, last, number in sorted(runs)
    )


def gaps() -> list[str]:
    """What chips lack of their family's table, in a group for each set of them."""
    siblings = {chip: family for chip, family in CHIPS.items() if family}
    chips_without: dict[str, list[str]] = defaultdict(list)
    with ProcessPoolExecutor() as pool:
        for chip, mnemonics in zip(siblings, pool.map(lacking, siblings, siblings.values())):
            for mnemonic in mnemonics:
                chips_without[mnemonic].append(chip)
    groups: dict[str, str] = defaultdict(str)
    for mnemonic, chips in sorted(chips_without.items()):
        groups[" ".join(chips)] += f"  {mnemonic}\n"
    return [f"\nlacking {chips}\n{rows}" for chips, rows in sorted(groups.items())]


def table() -> str:
    with ProcessPoolExecutor() as pool:
        learnt = dict(zip(FAMILIES, pool.map(learn, FAMILIES)))
    gfx11 = {bare(row.mnemonic) for row in learnt["gfx1100"]}
    groups: dict[str, dict[str, list[tuple[str, int]]]] = defaultdict(lambda: defaultdict(list))
    for family, rows in learnt.items():
        for row in rows:
            name = row.mnemonic
            if not row.signature.startswith("symbols"):
                common = operation(bare(name), " carry" in row.signature, gfx11)
                name += "" if common == bare(name) else f" = {common}"
            groups[row.signature][name].append((family, row.number))
    lines = [HEADER]
    for signature, names in sorted(groups.items()):
        lines.append(f"\n{signature}\n")
        lines += [f"  {name} @ {spans(numbers)}\n" for name, numbers in sorted(names.items())]
    return "".join(lines + gaps())


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/opcodes", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if the table would change")
    check = parser.parse_args().check
    path, text = FOLDER / "opcodes.txt", table()
    if not check:
        path.write_text(text)
        return 0
    changes = list(difflib.unified_diff(path.read_text().splitlines(True), text.splitlines(True), str(path)))
    sys.stdout.writelines(changes)
    return 1 if changes else 0


if __name__ == "__main__":
    sys.exit(main())
