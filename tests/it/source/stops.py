"""Stops a wave in gdb wherever a breakpoint or a step can stop it, and prints what some lanes show there, as JSON."""

import json

import gdb

LANES = (2, 5, 7)


def variables(frame: gdb.Frame) -> dict[str, str | None]:
    """Those that are declared above the frame's line, and any other that shows a value. None if it shows none."""
    found: dict[str, str | None] = {}
    block: gdb.Block | None = frame.block()
    while block is not None:
        for symbol in block:
            if symbol.is_variable or symbol.is_argument:
                try:
                    text = str(symbol.value(frame))
                except gdb.error:
                    text = "<unavailable>"
                if "<unavailable>" not in text and "<optimized out>" not in text:
                    found.setdefault(symbol.name, text)
                elif symbol.line < frame.find_sal().line:
                    found.setdefault(symbol.name, None)
        block = None if block.function else block.superblock
    return found


def record() -> None:
    symtab = gdb.newest_frame().find_sal().symtab
    for address in {row.pc for row in symtab.linetable() if row.line}:
        gdb.Breakpoint(f"*{address}", internal=True)
    stops = []
    gdb.execute("continue", to_string=True)
    while gdb.selected_inferior().pid:
        active = int(gdb.parse_and_eval("$exec"))
        for lane in (lane for lane in LANES if active >> lane & 1):
            gdb.execute(f"set $lane = {lane}")
            frame: gdb.Frame | None = gdb.newest_frame()
            while frame is not None:
                place = {"lane": lane, "function": frame.name(), "line": frame.find_sal().line}
                stops.append({**place, "pc": frame.pc(), "level": frame.level(), "values": variables(frame)})
                frame = frame.older()
        gdb.execute("continue", to_string=True)
    print("stops:", json.dumps(stops))
