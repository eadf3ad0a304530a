"""Steps a wave through a kernel in gdb, one instruction at a time, and checks what gdb shows at each.

Backtraces are compared with the calls and returns that the wave was seen to make. Variables are compared with
what the kernel's source says that they hold.
"""

import gdb

LANES = (2, 5)


def tour(i, n):
    """Each function's variables for work-item i of the first workgroup: the values that each one takes."""
    b, shared = i + 100, 3 * i
    got, mine = 2 * (b + 1) + 1, b + shared
    result = got + mine + 2 * (b + 1)
    return {
        "tour": {
            "n": [n],
            "l": [i],
            "i": [i],
            "item.id": [i],
            "item.weight": [i / 2],
            "item.big": [i << 33],
            "table[3]": [i + 3],
            "shared - tile": [i],
            "*own": [i + n],
            "result": [result, result + i + n if i & 1 else result - (127 - i) // 2],
        },
        "inlined": {"c": [i], "*anywhere": [shared], "shifted": [b]},
        "middle": {"b": [b], "*anywhere": [shared], "mine": [mine, mine + 2 * (b + 1)], "got": [got]},
        "leaf": {"a": [b + 1], "*slot": [mine, mine + 2 * (b + 1)], "doubled": [2 * (b + 1)]},
    }


def calls(i, n):
    return {
        "calls": {"n": [n], "l": [i], "triple": [3 * i]},
        "descend": {"depth + kept": [n + i]},
        "aligned": {"seed": [n + i]},
        "greedy": {"seed": [n + i, i]},
    }


def frames():
    frame = gdb.newest_frame()
    while frame:
        yield frame
        frame = frame.older()


def value_of(expression):
    """None if it is optimized out or unavailable."""
    try:
        return float(gdb.parse_and_eval(expression))
    except gdb.error as error:
        if "optimized out" in str(error) or "not available" in str(error):
            return None
        return str(error)


def check_variables(expected, optimized):
    """Returns how many were right. Without optimization, a variable is garbage up to the line that sets it."""
    right = 0
    for lane in LANES:
        gdb.execute(f"set $lane = {lane}")
        for frame in frames():
            frame.select()
            line, function = frame.find_sal().line, frame.name().split("(")[0]
            for expression, values in expected(lane, 2).get(function, {}).items():
                name = expression.lstrip("*").split(".")[0].split("[")[0].split()[0]
                symbol, _ = gdb.lookup_symbol(name, frame.block())
                if symbol is None or (not optimized and line <= symbol.line):
                    continue
                found = value_of(expression)
                right += found in values
                if found not in values and not (optimized and found is None):
                    print(f"WRONG: {expression} is {found}, not {values}, on lane {lane} at {frame.pc():#x}")
    return right


def walk(expected, optimized):
    returns, right, deepest, last_line = [], 0, 0, None
    while True:
        pc = gdb.newest_frame().pc()
        real = [frame for frame in frames() if frame.type() != gdb.INLINE_FRAME]
        shown = [frame.pc() for frame in reversed(real[1:])]
        # The wrapper that clang 22 puts around an OpenCL kernel is hidden.
        if shown not in (returns, returns[1:]) or real[-1].name().split(".")[0] != expected.__name__:
            print(f"WRONG: the callers at {pc:#x} are {shown}, not {returns}")
        deepest = max(deepest, len(shown))
        line = gdb.newest_frame().find_sal().line
        if optimized or line != last_line:
            right += check_variables(expected, optimized)
        last_line = line
        text = gdb.execute(f"monitor disasm {pc:#x} 1", to_string=True)
        if "s_endpgm" in text:
            break
        if "s_swappc" in text:
            returns.append(pc + 4)
        elif "s_setpc" in text:
            returns.pop()
        while gdb.newest_frame().pc() == pc:
            if "SIG" in gdb.execute("stepi", to_string=True):
                raise gdb.GdbError(f"WRONG: a fault at {pc:#x}")
    print(f"walked: {deepest} calls deep, {right} values right")
