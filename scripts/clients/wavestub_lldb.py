"""lldb commands for wavestub: amdgcn disassembly, lanes, dispatches and reverse execution.

`wavestub ... --lldb` loads this file. By hand: `command script import wavestub_lldb.py`.
The rules are wavestub's: this file only asks it, and passes the answers to lldb.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lldb

# So many characters of a file fit a packet, however they are escaped.
PART = 4096
# TYPE EXPRESSION [COUNT], where wavestub would not understand the place itself.
VALUES_EXPRESSION = re.compile(r"(\w+) +(?!\$?[vas](?:\d+|\[\d+:\d+\])(?: |$)|\w+#)(.*?[\w)\]])(?: +(\d+))?")
# What wavestub's `origin` takes as it is. A name without its $ may also be a variable's.
ORIGIN_PLACE = re.compile(
    r"--.*|\w+#.*|\$?(?:[vas](?:\d+|\[\d+:\d+\])|(?:vcc|exec)(?:_lo|_hi)?|m0)(?!\w).*|0x\w+ \w+"
)
TILE_EXPRESSION = re.compile(r"(\w+) +(?!\w+#)(.*?) +(\d+x\d+.*)")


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

    def query(self, name: str, **fields: object) -> Any:
        """Asks wavestub about the selected thread."""
        text = json.dumps({"query": name, "thread": self.thread().GetThreadID(), **fields})
        reply = self.run(f"process plugin packet send qwavestub.json:{text.encode().hex()}")
        try:
            answer = json.loads(bytes.fromhex(reply.rpartition("response: ")[2]))
        except ValueError:
            raise Refusal("not connected to wavestub") from None
        if "error" in answer:
            raise Refusal(answer["error"])
        return answer["result"]

    def monitor(self, line: str) -> str:
        """A long command comes in parts, between which Ctrl-C ends it."""
        text = str(self.query("monitor", line=line))
        try:
            while (more := self.query("monitor_more")) is not None:
                text += more
                if self.debugger.InterruptRequested():
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            return text + "Interrupted."
        return text

    def focus(self, lane: int) -> None:
        """Writing a register resets the selected frame, so it is selected again."""
        thread = self.thread()
        level = thread.GetSelectedFrame().GetFrameID()
        thread.SetSelectedFrame(0)
        self.run(f"register write lane {lane}")
        thread.SetSelectedFrame(level)

    @contextlib.contextmanager
    def lanes(self, select: str) -> Iterator[list[int]]:
        """The selected wave's lanes that `select` names. The focus is put back afterwards."""
        answer = self.query("lanes", select=select)
        try:
            yield [each["lane"] for each in answer["lanes"]]
        finally:
            self.focus(answer["focus"])

    def waves(self, part: Any) -> list[lldb.SBThread]:
        """The waves that one part of a list of lanes is in."""
        if part["threads"] is None:
            return [self.thread()]
        first, last = part["threads"]
        found = [each for each in self.thread().GetProcess() if first <= each.GetIndexID() <= last]
        if not (waves := [each for each in found if self.query("wave", thread=each.GetThreadID())]):
            raise Refusal("no wave has that thread number")
        return waves

    def in_each_wave(self, selection: Any, action: Callable[[str, str], None]) -> None:
        """Calls `action` in each wave of a list of lanes, with the words for its lanes and a prefix for them."""
        selected = self.thread()
        try:
            for part, thread in [(one, each) for one in selection["parts"] for each in self.waves(one)]:
                thread.GetProcess().SetSelectedThread(thread)
                action(part["select"], f"{thread.GetIndexID()}." if part["threads"] else "")
        finally:
            selected.GetProcess().SetSelectedThread(selected)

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
    """info lanes [-all|-active|-inactive] [[THREAD.]LANES...] [VGPR...]; info agents|queues|dispatches;
    info registers [NAME...]."""
    topic, _, rest = argument.partition(" ")
    if topic == "lanes":
        selection = context.query("parse_lanes", text=rest)
        context.in_each_wave(
            selection,
            lambda select, _: context.print(context.monitor(f"lanes --fold {select} {selection['rest']}")),
        )
    elif topic in ("agents", "queues", "dispatches"):
        context.print(context.monitor(topic))
    elif topic == "registers":
        context.print(context.run(f"register read {rest or '--set 0 --set 1 --set 2'}"))
    else:
        raise Refusal("usage: info lanes|agents|queues|dispatches|registers")


@command("values")
def values(context: Context, argument: str) -> None:
    """Show registers or memory as numbers: values TYPE v3|v[4:7]|s[4:7]|local#N|private#N|EXPRESSION [COUNT]."""
    if match := VALUES_EXPRESSION.fullmatch(argument):
        argument = f"{match[1]} {context.address(match[2]):#x} {match[3] or ''}"
    context.print(context.monitor(f"values {argument}"))


@command("tile")
def tile(context: Context, argument: str) -> None:
    """Show or save a matrix: tile [a|b|c|d], or tile TYPE local#N|EXPRESSION ROWSxCOLUMNS [STRIDE]; --save NAME."""
    if match := TILE_EXPRESSION.fullmatch(argument):
        argument = f"{match[1]} {context.address(match[2]):#x} {match[3]}"
    context.print(context.monitor(f"tile {argument}"))


@command("origin")
def origin(context: Context, argument: str) -> None:
    """Follow the focused lane's value back to the instruction that computed it: origin EXPRESSION|REGISTER [TYPE].
    `origin --input N` goes on with an input of that instruction."""
    frame = context.thread().GetSelectedFrame()
    is_variable = frame.FindVariable(re.split(r"[^$\w]", argument)[0]).IsValid()
    if argument and (is_variable or not ORIGIN_PLACE.fullmatch(argument)):
        argument = place_of(frame, argument)
    context.print(context.monitor(f"origin {argument}"))


def place_of(frame: lldb.SBFrame, expression: str) -> str:
    """The address and the type of an lvalue, or the address that a pointer or a number gives."""
    pointer = frame.EvaluateExpression(f"&({expression})")
    if pointer.GetError().Fail():
        value = frame.EvaluateExpression(expression)
        if value.GetError().Fail() or not (value.TypeIsPointerType() or expression[0].isdigit()):
            raise Refusal(f"`{expression}` is in no register and no memory here")
        return f"{value.GetValueAsUnsigned():#x}"
    kind = pointer.GetType().GetPointeeType().GetCanonicalType()
    if (size := kind.GetByteSize()) not in (1, 2, 4, 8):
        raise Refusal(f"`{expression}` has {size} bytes: name one of its elements or members")
    flags = kind.GetTypeFlags()
    letter = "f" if flags & lldb.eTypeIsFloat else "i" if flags & lldb.eTypeIsSigned else "u"
    element = "bf16" if "bf16" in kind.GetName() else f"{letter}{8 * size}"
    return f"{pointer.GetValueAsUnsigned():#x} {element}"


def lane_apply(context: Context, argument: str) -> None:
    selection = context.query("parse_lanes", text=argument)
    flags, line = selection["flags"], selection["rest"]
    if not (selection["names_lanes"] and line):
        raise Refusal(f"usage: {lane.__doc__}")

    def apply(select: str, prefix: str) -> None:
        with context.lanes(select) as numbers:
            for number in numbers:
                context.focus(number)
                try:
                    output = context.run(line)
                except Refusal as refusal:
                    if "c" not in flags and "s" not in flags:
                        raise
                    output = "" if "s" in flags else str(refusal)
                if output or "s" not in flags:
                    context.print(output if "q" in flags else f"Lane {prefix}{number}:\n{output}")

    context.in_each_wave(selection, apply)


def lane_print(context: Context, expression: str, letter: str) -> None:
    values = []
    with context.lanes("-active") as numbers:
        for number in numbers:
            context.focus(number)
            try:
                text = context.run(f"dwim-print {letter and f'-f {letter}'} -- {expression}")
                values.append((number, text.strip()))
            except Refusal as refusal:
                values.append((number, f"<{refusal}>"))
    context.print(context.query("fold_lanes", values=values))


def switch_lane(context: Context, argument: str) -> None:
    selection = context.query("parse_lanes", text=argument)
    part = selection["parts"][0]
    thread, *others = context.waves(part)
    numbers = context.query("lanes", select=part["select"], thread=thread.GetThreadID())["lanes"]
    if selection["rest"] or others or len(numbers) != 1:
        raise Refusal(f"usage: {lane.__doc__}")
    thread.GetProcess().SetSelectedThread(thread)
    context.focus(number := numbers[0]["lane"])
    is_active = context.query("lanes", select=f"{number} -active")["lanes"]
    context.print(f"[Switching to lane {argument}{'' if is_active else ', which is inactive'}]")


@command("lane")
def lane(context: Context, argument: str) -> None:
    """lane [[THREAD.]N]; lane apply all|[THREAD.]LANES... [-all|-active|-inactive] [-q|-c|-s] COMMAND;
    lane print[/FORMAT] EXPRESSION."""
    word, _, rest = argument.partition(" ")
    word, _, letter = word.partition("/")
    if not argument:
        context.print(f"[Current lane is {context.query('lanes')['focus']}]")
    elif word == "apply":
        lane_apply(context, rest.strip())
    elif word == "print":
        lane_print(context, rest, letter)
    else:
        switch_lane(context, argument)


def step_instructions(context: Context, line: str) -> None:
    """wavestub would take a counted step for part of `next`, and run on while the focused lane is masked off."""
    context.query("announce_step", unit="instruction")
    context.print(context.run(line))


@command("stepi")
def stepi(context: Context, argument: str) -> None:
    """Step the selected wave by instructions, into calls: stepi [-c COUNT]."""
    step_instructions(context, f"thread step-inst {argument}")


@command("nexti")
def nexti(context: Context, argument: str) -> None:
    """Step the selected wave by instructions, over calls: nexti [-c COUNT]."""
    step_instructions(context, f"thread step-inst-over {argument}")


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


def send_sources(context: Context) -> None:
    """wavestub opens no file that a code object names, so it asks for those that it needs."""
    wanted = context.query("wanted_sources")
    for file in wanted["files"]:
        for path in (Path(file["path"]), Path(Path(file["path"]).name)):
            with contextlib.suppress(OSError):
                data = path.read_bytes() if 0 < path.stat().st_size <= wanted["max_bytes"] else b""
                is_older = path.is_absolute() and path.stat().st_mtime < file["built"]
                if is_older or hashlib.md5(data, usedforsecurity=False).hexdigest() == file["md5"]:
                    text = data.decode("ascii", "ignore")
                    for at in range(0, len(text), PART):
                        context.query(
                            "source",
                            path=file["path"],
                            md5=file["md5"],
                            text=text[at : at + PART],
                            is_last=at + PART >= len(text),
                        )
                    break


class StopHook:
    """Tells wavestub which stops the user sees. It offers a breakpoint that lldb passes to the wave's next lane."""

    def __init__(self, target: lldb.SBTarget, arguments: lldb.SBStructuredData, _: object) -> None:
        pass

    def handle_stop(self, where: lldb.SBExecutionContext, _: lldb.SBStream) -> bool:
        context = Context(where.GetTarget().GetDebugger(), lldb.SBCommandReturnObject())
        with contextlib.suppress(Refusal):
            context.query("shown_stop", thread=where.GetThread().GetThreadID())
            send_sources(context)
        return True


def __lldb_init_module(debugger: lldb.SBDebugger, _: object) -> None:
    # lldb's own disassembly is x86, and its command cannot be replaced; the short forms can.
    lines = ["settings set stop-disassembly-display never"]
    # Large code objects take seconds to rewrite.
    lines += ["settings set plugin.process.gdb-remote.packet-timeout 120"]
    # A flat pointer to LDS or private memory means other bytes in each wave and lane.
    lines += ["settings set target.process.disable-memory-cache true"]
    lines += [f"target stop-hook add -P {__name__}.StopHook"]
    aliases = {"di": "disasm", "dis": "disasm", "si": "stepi", "ni": "nexti"}
    lines += [f"command unalias {name}" for name in (*aliases, "stepi", "nexti")]
    lines += [f"command script add -o -f {__name__}.{function} {name}" for name, function in COMMANDS.items()]
    lines += [f"command alias {name} {meaning}" for name, meaning in aliases.items()]
    for line in lines:
        debugger.GetCommandInterpreter().HandleCommand(line, lldb.SBCommandReturnObject())
