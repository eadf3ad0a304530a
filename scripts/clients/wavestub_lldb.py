"""lldb commands for wavestub: amdgcn disassembly, lanes, dispatches and reverse execution.

`wavestub ... --lldb` loads this file. By hand: `command script import wavestub_lldb.py`.
"""

import contextlib
import re
from collections.abc import Callable, Iterator

import lldb


class Refusal(Exception):
    """Shown to the user as the command's error."""


class Context:
    """What a command works on."""

    def __init__(self, debugger: lldb.SBDebugger, result: lldb.SBCommandReturnObject) -> None:
        self.debugger = debugger
        self.result = result

    def print(self, text: str) -> None:
        self.result.AppendMessage(text.rstrip("\n"))

    def thread(self) -> lldb.SBThread:
        thread = self.debugger.GetSelectedTarget().GetProcess().GetSelectedThread()
        if not thread.IsValid():
            raise Refusal("not connected to wavestub")
        return thread

    def run(self, line: str) -> str:
        result = lldb.SBCommandReturnObject()
        # Left to itself, lldb would use the frame as it was before the lane changed.
        frame = lldb.SBExecutionContext(self.thread().GetSelectedFrame())
        self.debugger.GetCommandInterpreter().HandleCommand(line, frame, result)
        if not result.Succeeded():
            raise Refusal((result.GetError() or "").removeprefix("error: ").strip())
        return str(result.GetOutput() or "")

    def monitor(self, line: str) -> str:
        text = self.run(f"process plugin packet monitor --wave {self.thread().GetThreadID()} {line}")
        text = text.rpartition("  packet: ")[0]
        if text.startswith("error: "):
            raise Refusal(text.removeprefix("error: ").strip())
        return text

    def lane(self) -> int:
        return int(self.thread().GetFrameAtIndex(0).FindRegister("lane").GetValueAsUnsigned())

    def focus(self, lane: int) -> None:
        """Writing a register resets the selected frame, so it is selected again."""
        thread = self.thread()
        level = thread.GetSelectedFrame().GetFrameID()
        thread.SetSelectedFrame(0)
        self.run(f"register write lane {lane}")
        thread.SetSelectedFrame(level)

    @contextlib.contextmanager
    def focus_kept(self) -> Iterator[None]:
        lane = self.lane()
        try:
            yield
        finally:
            self.focus(lane)

    def lanes(self, *states: str) -> list[int]:
        rows = re.findall(r"^\*? +(\d+) +(\w+)", self.monitor("lanes"), re.MULTILINE)
        return [int(lane) for lane, state in rows if state in states]

    def address(self, expression: str) -> int:
        """A number, a function, `$pc` or any other expression."""
        target = self.debugger.GetSelectedTarget()
        for function in target.FindFunctions(expression):
            return int(function.GetSymbol().GetStartAddress().GetLoadAddress(target))
        value = self.thread().GetSelectedFrame().EvaluateExpression(f"(unsigned long)({expression})")
        if value.GetError().Fail():
            raise Refusal(f"`{expression}` is not an address")
        return int(value.GetValueAsUnsigned())


Handler = Callable[[Context, str], None]
COMMANDS: dict[str, str] = {}


def command(name: str) -> Callable[[Handler], Handler]:
    """Makes a function a command. Its docstring is the help."""

    def define(handler: Handler) -> Handler:
        def invoke(
            debugger: lldb.SBDebugger, argument: str, result: lldb.SBCommandReturnObject, _: object
        ) -> None:
            try:
                handler(Context(debugger, result), argument.strip())
            except Refusal as refusal:
                result.SetError(str(refusal))

        invoke.__doc__ = handler.__doc__
        COMMANDS[name] = f"invoke_{handler.__name__}"
        globals()[COMMANDS[name]] = invoke
        return handler

    return define


@command("monitor")
def monitor(context: Context, line: str) -> None:
    """Send wavestub a monitor command: monitor help."""
    context.print(context.monitor(line or "help"))


@command("disasm")
def disasm(context: Context, argument: str) -> None:
    """Disassemble amdgcn: disasm [-s ADDRESS | -n FUNCTION | ADDRESS] [-c COUNT]."""
    match = re.fullmatch(r"(?:-p|(?:-[sn] *)?([^-].*?))? *(?:-c *(\d+))?", argument)
    if not match:
        raise Refusal("usage: disasm [-s ADDRESS | -n FUNCTION | ADDRESS] [-c COUNT]")
    start = context.address(match[1]) if match[1] else context.thread().GetSelectedFrame().GetPC()
    context.print(context.monitor(f"disasm {start:#x} {match[2] or 8}"))


@command("info")
def info(context: Context, argument: str) -> None:
    """info lanes [VGPR...], info dispatches, info registers [NAME...]."""
    topic, _, rest = argument.partition(" ")
    if topic in ("lanes", "dispatches"):
        context.print(context.monitor(argument))
    elif topic == "registers":
        context.print(context.run(f"register read {rest or '--set 0 --set 1 --set 2'}"))
    else:
        raise Refusal("usage: info lanes|dispatches|registers")


@command("values")
def values(context: Context, argument: str) -> None:
    """Show a VGPR or memory as numbers: values f16|bf16|f32|i32|u32|hex v3|ADDRESS|local#N|private#N [COUNT]."""
    context.print(context.monitor(f"values {argument}"))


def spans(numbers: list[int]) -> str:
    firsts = [number for number in numbers if number - 1 not in numbers]
    lasts = [number for number in numbers if number + 1 not in numbers]
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts))


def lane_apply(context: Context, which: str, line: str) -> None:
    if which.startswith("all"):
        state = which.partition("-")[2]
        chosen = context.lanes(state) if state else context.lanes("active", "inactive", "unknown")
    else:
        ranges = re.findall(r"(\d+)(?:-(\d+))?", which)
        chosen = [
            lane for first, last in ranges for lane in range(int(first), min(int(last or first), 64) + 1)
        ]
    with context.focus_kept():
        for number in chosen:
            context.focus(number)
            context.print(f"Lane {number}:\n{context.run(line)}")


def lane_print(context: Context, expression: str) -> None:
    by_value: dict[str, list[int]] = {}
    with context.focus_kept():
        for number in context.lanes("active", "unknown"):
            context.focus(number)
            try:
                value = context.run(f"dwim-print -- {expression}").strip()
            except Refusal as refusal:
                value = f"<{refusal}>"
            by_value.setdefault(value, []).append(number)
    for value, numbers in by_value.items():
        context.print(f"{'lane' if len(numbers) == 1 else 'lanes'} {spans(numbers)}: {value}")
    if inactive := context.lanes("inactive"):
        context.print(f"inactive: {spans(inactive)}")


@command("lane")
def lane(context: Context, argument: str) -> None:
    """lane [N]; lane apply all [-active|-inactive] COMMAND; lane apply 0 4-7 COMMAND; lane print EXPRESSION."""
    if not argument:
        context.print(f"[Current lane is {context.lane()}]")
    elif argument.isdigit():
        context.focus(int(argument))
        inactive = int(argument) not in context.lanes("active", "unknown")
        context.print(f"[Switching to lane {argument}{', which is inactive' if inactive else ''}]")
    elif match := re.fullmatch(r"apply +(all(?: +-(?:in)?active)?|[\d -]*\d) +(\D.*)", argument):
        lane_apply(context, match[1], match[2])
    elif argument.startswith("print "):
        lane_print(context, argument.removeprefix("print "))
    else:
        raise Refusal(f"usage: {lane.__doc__}")


def run_backwards(context: Context, line: str, stride: str = "") -> None:
    context.monitor(f"reverse {stride}")
    context.print(context.run(line))


@command("reverse-continue")
def reverse_continue(context: Context, _: str) -> None:
    """Run the simulator backwards to the last breakpoint or watchpoint hit."""
    run_backwards(context, "process continue")


@command("reverse-stepi")
def reverse_stepi(context: Context, _: str) -> None:
    """Undo the selected wave's last instruction."""
    run_backwards(context, "thread step-inst")


@command("reverse-step")
def reverse_step(context: Context, _: str) -> None:
    """Take the focused lane back to the start of a line, into calls."""
    run_backwards(context, "thread step-inst", "step")


@command("reverse-next")
def reverse_next(context: Context, _: str) -> None:
    """Take the focused lane back to the start of a line, over calls."""
    run_backwards(context, "thread step-inst", "next")


@command("reverse-finish")
def reverse_finish(context: Context, _: str) -> None:
    """Take the selected wave back to the call of its innermost function."""
    run_backwards(context, "thread step-inst", "finish")


def __lldb_init_module(debugger: lldb.SBDebugger, _: object) -> None:
    # lldb's own disassembly is x86, and its command cannot be replaced; the short forms can.
    lines = ["settings set stop-disassembly-display never"]
    # Large code objects take seconds to rewrite.
    lines += ["settings set plugin.process.gdb-remote.packet-timeout 120"]
    # A flat pointer to LDS or private memory means other bytes in each wave and lane.
    lines += ["settings set target.process.disable-memory-cache true"]
    lines += [f"command unalias {name}" for name in ("di", "dis")]
    lines += [f"command script add -o -f {__name__}.{function} {name}" for name, function in COMMANDS.items()]
    lines += [f"command alias {name} disasm" for name in ("di", "dis")]
    for line in lines:
        debugger.GetCommandInterpreter().HandleCommand(line, lldb.SBCommandReturnObject())
