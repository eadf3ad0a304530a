"""gdb commands for wavestub: amdgcn disassembly, lanes and dispatches.

`wavestub ... --gdb` loads this file. By hand: `source wavestub_gdb.py`.
The rules are wavestub's: this file only asks it, and passes the answers to gdb.
"""

import contextlib
import hashlib
import itertools
import json
import re
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gdb
import gdb.disassembler
import gdb.unwinder

EM_AMDGPU = b"\xe0\x00"
# As in src/source/view/window.rs and dwarf/carrier.rs. The unwinder cannot ask: a packet would crash gdb there.
STACK_WINDOW, OUTERMOST_RECORD, FRAME_BYTES = 6, 0x8000, 0x400000
# So many characters of a file fit a packet, however they are escaped.
PART = 4096
# TYPE EXPRESSION [COUNT], where wavestub would not understand the place itself.
VALUES_EXPRESSION = re.compile(r"(\w+) +(?!\$?[vas](?:\d+|\[\d+:\d+\])(?: |$)|\w+#)(.*?[\w)\]])(?: +(\d+))?")
# What wavestub's `origin` takes as it is. A name without its $ may also be a variable's.
ORIGIN_PLACE = re.compile(
    r"--.*|\w+#.*|\$?(?:[vas](?:\d+|\[\d+:\d+\])|(?:vcc|exec)(?:_lo|_hi)?|m0)(?!\w).*|0x\w+ \w+"
)
TILE_EXPRESSION = re.compile(r"(\w+) +(?!\w+#)(.*?) +(\d+x\d+.*)")


def command(name: str, prefix: bool = False) -> Callable[[Callable[[str], None]], None]:
    """Makes a function a command. Its docstring is the help."""

    def define(function: Callable[[str], None]) -> None:
        class Command(gdb.Command):
            __doc__ = function.__doc__

            def invoke(self, argument: str, from_tty: bool) -> None:
                try:
                    function(argument.strip())
                except gdb.error as error:
                    raise gdb.GdbError(str(error)) from None

        Command(name, gdb.COMMAND_DATA, prefix=prefix)

    return define


def connection() -> gdb.RemoteTargetConnection | None:
    found = gdb.selected_inferior().connection
    return found if isinstance(found, gdb.RemoteTargetConnection) else None


def query(name: str, **fields: object) -> Any:
    """Asks wavestub about the selected thread."""
    remote, thread = connection(), gdb.selected_thread()
    text = json.dumps({"query": name, "thread": thread and thread.ptid[1], **fields})
    reply = remote and remote.send_packet(f"qwavestub.json:{text.encode().hex()}")
    if not reply:
        raise gdb.error("Not connected to wavestub.")
    answer = json.loads(bytes.fromhex(reply.decode()))
    if "error" in answer:
        raise gdb.error(answer["error"])
    return answer["result"]


def monitor(line: str) -> None:
    """A long command comes in parts, between which Ctrl-C ends it."""
    gdb.write(query("monitor", line=line))
    try:
        while (text := query("monitor_more")) is not None:
            gdb.write(text)
    except KeyboardInterrupt:
        raise gdb.GdbError("Interrupted.") from None


def mi_command(name: str) -> Callable[[Callable[..., dict[str, object]]], None]:
    """Makes a function a command for front ends."""

    def define(function: Callable[..., dict[str, object]]) -> None:
        class Command(gdb.MICommand):
            def invoke(self, arguments: list[str]) -> dict[str, object]:
                try:
                    return function(*arguments)
                except gdb.error as error:
                    raise gdb.GdbError(str(error)) from None

        Command(name)

    return define


@mi_command("-wavestub-query")
def pass_query(text: str) -> dict[str, object]:
    """Passes a front end's query on, and returns the result as `json`."""
    fields = json.loads(text)
    return {"json": json.dumps(query(fields.pop("query"), **fields))}


editors_files: set[Path] = set()


@mi_command("-wavestub-use-source")
def use_source(path: str) -> dict[str, object]:
    """Names a file that a front end has open. It stands in for any embedded source of the same name and text."""
    editors_files.add(Path(path))
    replace_embedded_sources(None)
    return {}


def replace_embedded_sources(_: object) -> None:
    for objfile, own in itertools.product(gdb.objfiles(), editors_files):
        for copy in Path(objfile.filename or ".").absolute().with_suffix(".src").glob("*/*"):
            with contextlib.suppress(OSError):
                if (
                    copy != own
                    and copy.name == own.name
                    and copy.read_bytes().split() == own.read_bytes().split()
                ):
                    folders = (re.sub(r"(\W)", r"\\\1", str(file.parent)) for file in (copy, own))
                    gdb.execute(f"set substitute-path {' '.join(folders)}")


@mi_command("-wavestub-display")
def display(expression: str) -> dict[str, object]:
    """As -data-evaluate-expression, which shows only the address in a reference."""
    return {"value": dereferenced(gdb.parse_and_eval(expression)).format_string(deref_refs=True)}


child_numbers = itertools.count()


@mi_command("-wavestub-children")
def printed_children(expression: str, start: str, end: str) -> dict[str, object]:
    """A range of the children that a pretty printer finds, each with an expression for it."""

    def keep(name: object, value: object) -> dict[str, str]:
        variable, address = f"_child{next(child_numbers)}", getattr(value, "address", None)
        kept: Any = value if address is None else address
        gdb.set_convenience_variable(variable, kept)
        return {"name": str(name), "expression": f"${variable}" if address is None else f"(*${variable})"}

    printer: Any = gdb.default_visualizer(dereferenced(gdb.parse_and_eval(expression)))
    children: Iterator[Any] = iter(getattr(printer, "children", list)())
    if getattr(printer, "display_hint", str)() == "map":
        children = ((f"[{key}]", value) for (_, key), (_, value) in zip(children, children, strict=False))
    return {"children": [keep(*child) for child in itertools.islice(children, int(start), int(end))]}


class Disassembler(gdb.disassembler.Disassembler):
    def __call__(self, info: gdb.disassembler.DisassembleInfo) -> gdb.disassembler.DisassemblerResult | None:
        try:
            instruction = query("instruction", address=info.address)
        except gdb.error:
            return None
        if instruction is None:
            # Raises gdb's own error for unavailable memory.
            info.read_memory(4)
            return gdb.disassembler.DisassemblerResult(4, "(unavailable)")
        return gdb.disassembler.DisassemblerResult(instruction["size"], instruction["text"])


@command("info registers")
def info_registers(argument: str) -> None:
    """Show the wave's registers: info registers [NAME... | scalar | vector | all].
    Without a name, those that the source does not hold are left out."""
    for name in query("registers", select=argument):
        value = gdb.parse_and_eval(f"${name}")
        if value.type.code == gdb.TYPE_CODE_VOID:
            raise gdb.GdbError(f"Invalid register `{name}'")
        if "<unavailable>" in value.format_string(max_elements=1):
            print(f"{name:<14} <unavailable>")
        elif value.type.code == gdb.TYPE_CODE_UNION:
            print(f"{name:<14} {value['u'].format_string(format='x', max_elements=0, repeat_threshold=0)}")
        else:
            print(f"{name:<14} {value.format_string(format='x'):<18} {value}")


@command("info all-registers")
def info_all_registers(argument: str) -> None:
    """Show the wave's scalar and vector registers."""
    gdb.execute(f"info registers {argument or 'all'}")


@command("info agents")
def info_agents(_: str) -> None:
    """Name the GPU."""
    monitor("agents")


@command("info queues")
def info_queues(_: str) -> None:
    """List the queues."""
    monitor("queues")


@command("info dispatches")
def info_dispatches(_: str) -> None:
    """List the kernel launches."""
    monitor("dispatches")


@command("values")
def values(argument: str) -> None:
    """Show registers or memory as numbers: values TYPE v3|v[4:7]|s[4:7]|local#N|private#N|EXPRESSION [COUNT].
    `monitor help values` lists the types."""
    if match := VALUES_EXPRESSION.fullmatch(argument):
        argument = f"{match[1]} {address_of(match[2]):#x} {match[3] or ''}"
    monitor(f"values {argument}")


def address_of(expression: str) -> int:
    value = dereferenced(gdb.parse_and_eval(expression))
    is_address = value.type.strip_typedefs().code in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_INT)
    if (address := value if is_address else value.address) is None:
        raise gdb.GdbError(f"`{expression}` is not in memory.")
    return int(address)


@command("tile")
def tile(argument: str) -> None:
    """Show or save a matrix: tile [a|b|c|d], or tile TYPE local#N|EXPRESSION ROWSxCOLUMNS [STRIDE]; --save NAME."""
    if match := TILE_EXPRESSION.fullmatch(argument):
        argument = f"{match[1]} {address_of(match[2]):#x} {match[3]}"
    monitor(f"tile {argument}")


@command("origin")
def origin(argument: str) -> None:
    """Follow the focused lane's value back to the instruction that computed it: origin EXPRESSION|REGISTER [TYPE].
    `origin --input N` goes on with an input of that instruction."""
    if not argument or (
        ORIGIN_PLACE.fullmatch(argument) and not is_variable(re.split(r"[^$\w]", argument)[0])
    ):
        return monitor(f"origin {argument}")
    value = dereferenced(gdb.parse_and_eval(argument))
    kind = value.type.strip_typedefs()
    if value.address is None:
        if value.is_optimized_out or kind.code not in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_INT):
            raise gdb.GdbError(f"`{argument}` is in no register and no memory here.")
        if kind.code == gdb.TYPE_CODE_INT and not argument[0].isdigit():
            raise gdb.GdbError(f"`{argument}` is no variable: name one, or give a pointer.")
        return monitor(f"origin {int(value):#x}")
    if kind.sizeof not in (1, 2, 4, 8):
        raise gdb.GdbError(f"`{argument}` has {kind.sizeof} bytes: name one of its elements or members.")
    letter = "i" if kind.code == gdb.TYPE_CODE_INT and kind.is_signed else "u"
    element = (
        "bf16"
        if "bf16" in str(kind)
        else f"{'f' if kind.code == gdb.TYPE_CODE_FLT else letter}{8 * kind.sizeof}"
    )
    return monitor(f"origin {int(value.address):#x} {element}")


def is_variable(name: str) -> bool:
    with contextlib.suppress(gdb.error):
        return gdb.lookup_symbol(name)[0] is not None
    return False


def dereferenced(value: gdb.Value) -> gdb.Value:
    is_reference = value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)
    return value.referenced_value() if is_reference else value


def focus(lane: int) -> None:
    """Writing a register resets the selected frame, so it is selected again."""
    level = gdb.selected_frame().level()
    gdb.newest_frame().select()
    gdb.execute(f"set var $lane = {lane}")
    frame: gdb.Frame | None = gdb.newest_frame()
    while frame is not None and frame.level() < level:
        frame = frame.older()
    if frame is not None:
        frame.select()


@contextlib.contextmanager
def lanes(select: str) -> Iterator[list[int]]:
    """The selected wave's lanes that `select` names. The focus is put back afterwards."""
    answer = query("lanes", select=select)
    try:
        yield [each["lane"] for each in answer["lanes"]]
    finally:
        focus(answer["focus"])


def threads(part: Any) -> list[gdb.InferiorThread]:
    """The waves that one part of a list of lanes is in."""
    if part["threads"] is None:
        return [gdb.selected_thread()]
    first, last = part["threads"]
    found = [each for each in gdb.selected_inferior().threads() if first <= each.num <= last]
    if not (waves := [each for each in found if query("wave", thread=each.ptid[1])]):
        raise gdb.GdbError("No wave has that thread number.")
    return sorted(waves, key=lambda each: each.num)


def in_each_wave(selection: Any, action: Callable[[str, str], None]) -> None:
    """Calls `action` in each wave of a list of lanes, with the words for its lanes and a prefix for their numbers."""
    selected, level = gdb.selected_thread(), gdb.selected_frame().level()
    try:
        for part in selection["parts"]:
            for thread in threads(part):
                if thread != gdb.selected_thread():
                    thread.switch()
                action(part["select"], f"{thread.num}." if part["threads"] else "")
    finally:
        if selected.is_valid() and selected != gdb.selected_thread():
            selected.switch()
            gdb.execute(f"select-frame level {level}")


@command("info lanes")
def info_lanes(argument: str) -> None:
    """List lanes, with runs folded: info lanes [-all|-active|-inactive] [[THREAD.]LANES...] [VGPR...]."""
    selection = query("parse_lanes", text=argument)
    in_each_wave(selection, lambda select, _: monitor(f"lanes --fold {select} {selection['rest']}"))


@command("lane", prefix=True)
def lane(argument: str) -> None:
    """Show the focused lane, or focus another: lane [[THREAD.]N]."""
    if not argument:
        print(f"[Current lane is {query('lanes')['focus']}]")
        return
    selection = query("parse_lanes", text=argument)
    if (part := selection["parts"][0])["threads"] and not selection["rest"]:
        thread, *others = threads(part)
        numbers = query("lanes", select=part["select"], thread=thread.ptid[1])["lanes"]
        if others or len(numbers) != 1:
            raise gdb.GdbError("Name one lane, as in `lane 2.3`.")
        thread.switch()
        print(f"[Switching to thread {thread.num} ({thread.name})]")
        argument = str(numbers[0]["lane"])
    number = int(gdb.parse_and_eval(argument))
    focus(number)
    is_active = query("lanes", select=f"{number} -active")["lanes"]
    print(f"[Switching to lane {number}{'' if is_active else ', which is inactive'}]")
    gdb.execute("frame")


@command("lane apply")
def lane_apply(argument: str) -> None:
    """Run a command in several lanes: lane apply all|[THREAD.]LANES... [-all|-active|-inactive] [FLAG...] COMMAND.
    -q prints no lane numbers, -c goes on after an error, and -s leaves out errors and empty output."""
    selection = query("parse_lanes", text=argument)
    flags, line = selection["flags"], selection["rest"]
    if not (selection["names_lanes"] and line):
        raise gdb.GdbError(
            "Usage: lane apply all [-active|-inactive] COMMAND, or lane apply 0 4-7 2.1 COMMAND"
        )

    def apply(select: str, prefix: str) -> None:
        with lanes(select) as numbers:
            for number in numbers:
                focus(number)
                heading = "" if "q" in flags else f"Lane {prefix}{number}:\n"
                try:
                    output = gdb.execute(line, to_string=True) or ""
                except gdb.error as error:
                    if "c" not in flags and "s" not in flags:
                        gdb.write(heading)
                        raise
                    output = "" if "s" in flags else f"{error}\n"
                if output or "s" not in flags:
                    gdb.write(heading + output)

    in_each_wave(selection, apply)


@command("lane print")
def lane_print(expression: str) -> None:
    """Show an expression in every active lane, with equal values folded: lane print[/FORMAT] EXPRESSION."""
    options: dict[str, Any] = {"deref_refs": True}
    if match := re.fullmatch(r"/(\w) +(.*)", expression):
        options["format"], expression = match.groups()
    values = []
    with lanes("-active") as numbers:
        for number in numbers:
            focus(number)
            try:
                values.append((number, dereferenced(gdb.parse_and_eval(expression)).format_string(**options)))
            except gdb.error as error:
                values.append((number, f"<{error}>"))
    gdb.write(query("fold_lanes", values=values))


class PositionPrinter:
    """Spells ROCgdb's position variables as it does."""

    SPELLINGS = (("work_item_position", "[{x},{y},{z}]"), ("wave_position", "({x},{y},{z})/{wave}"))

    def __init__(self, text: str) -> None:
        self.text = text

    def to_string(self) -> str:
        return self.text

    def display_hint(self) -> str:
        return "string"

    @classmethod
    def find(cls, value: gdb.Value) -> "PositionPrinter | None":
        if spelling := dict(cls.SPELLINGS).get(value.type.name or ""):
            with contextlib.suppress(gdb.error):
                return cls(
                    spelling.format(**{str(each.name): int(value[each]) for each in value.type.fields()})
                )
        return None


class LanesPrinter:
    """Leaves out the upper half of a wave32 wave's register. gdb has it where wave64 kernels are loaded too."""

    def __init__(self, value: gdb.Value) -> None:
        self.value = value

    def children(self) -> Iterator[tuple[str, gdb.Value]]:
        return ((f"[{lane}]", self.value[lane]) for lane in range(32))

    def display_hint(self) -> str:
        return "array"

    @classmethod
    def find(cls, value: gdb.Value) -> "LanesPrinter | None":
        if value.type.name in ("lanes_u", "lanes_i", "lanes_f") and value.type.sizeof == 256:
            with contextlib.suppress(gdb.error):
                # A value from the history may be of another wave.
                if gdb.parse_and_eval("$_lane_count") == 32 and not any(value[n] for n in range(32, 64)):
                    return cls(value)
        return None


def follow_wave_size(_: object) -> None:
    """gdb's registers have one size, which it reads from the target description."""
    with contextlib.suppress(gdb.error):
        if query("has_new_description"):
            gdb.execute("unset tdesc filename")


def send_sources(_: object) -> None:
    """wavestub opens no file that a code object names, so it asks for those that it needs."""
    with contextlib.suppress(gdb.error):
        wanted = query("wanted_sources")
        for file in wanted["files"]:
            for path in (Path(file["path"]), Path(Path(file["path"]).name)):
                with contextlib.suppress(OSError):
                    data = path.read_bytes() if 0 < path.stat().st_size <= wanted["max_bytes"] else b""
                    is_older = path.is_absolute() and path.stat().st_mtime < file["built"]
                    if is_older or hashlib.md5(data, usedforsecurity=False).hexdigest() == file["md5"]:
                        text = data.decode("ascii", "ignore")
                        for at in range(0, len(text), PART):
                            query(
                                "source",
                                path=file["path"],
                                md5=file["md5"],
                                text=text[at : at + PART],
                                is_last=at + PART >= len(text),
                            )
                        break


class Comparison(gdb.Function):
    """$_streq(A, B) and $_regex(TEXT, PATTERN) as in gdb, which also take ROCgdb's position variables."""

    def __init__(self, name: str, compare: Callable[[str, str], object]) -> None:
        super().__init__(name)
        self.compare = compare

    def invoke(self, *operands: gdb.Value) -> bool:
        def text(value: gdb.Value) -> str:
            if printer := PositionPrinter.find(value):
                return printer.text
            return str(int(value)) if value.type.code == gdb.TYPE_CODE_INT else value.string()

        first, second = map(text, operands)
        return bool(self.compare(first, second))


class Window(gdb.Function):
    """The address of an offset: $local(N) in the workgroup's LDS, $private(N) in the focused lane's scratch."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.space = name

    def invoke(self, *offsets: gdb.Value) -> gdb.Value:
        return gdb.parse_and_eval(f"(void *) {query('apertures')[self.space] + sum(map(int, offsets))}")


def addresses(point: gdb.Breakpoint) -> list[int]:
    return [
        location.address
        for location in point.locations
        if point.enabled and location.enabled and not point.pending
    ]


class Dprintf(NamedTuple):
    address: int
    condition: str | None
    command: str


def dprintf_entries() -> list[str]:
    """Python has no objects for dprintfs, so they are read from gdb's table."""
    table = gdb.execute("info breakpoints", to_string=True) or ""
    entries = re.split(r"^(?=\d+ )", table, flags=re.MULTILINE)
    return [entry for entry in entries if re.match(r"\d+ +dprintf +\w+ +y ", entry)]


def dprintfs() -> Iterator[Dprintf]:
    """Each enabled place of a dprintf."""
    for entry in dprintf_entries():
        if printf := re.search(r"\n {8}(\w.*)", entry):
            condition = re.search(r"\tstop only if (.*?)( \(\w+ evals\))?\n", entry)
            for address in re.findall(r"^\d[\w. ]* y +(0x\w+)", entry, flags=re.MULTILINE):
                yield Dprintf(int(address, 16), condition[1] if condition else None, printf[1])


class Breakpoints:
    """Tells wavestub what gdb's packets leave out, so that it offers a hit to just the lanes that need a turn."""

    def __init__(self) -> None:
        self.sent: object = None
        self.dprintfs: list[Dprintf] = []
        self.hits: dict[int, int] = {}
        self.enabled: dict[int, bool] = {}
        self.pending_dprintfs: list[str] = []

    def share(self, _: object) -> None:
        remote = connection()
        self.dprintfs = list(dprintfs())
        described = [
            {"address": address, "condition": point.condition, "scripted": hasattr(point, "stop")}
            for point in gdb.breakpoints()
            for address in addresses(point)
        ] + [{"address": each.address, "condition": each.condition, "prints": True} for each in self.dprintfs]
        if remote and self.sent != (remote.num, described):
            # While the waves run, it has to wait for the next event.
            with contextlib.suppress(gdb.error):
                query("set_breakpoints", breakpoints=described)
                self.sent = (remote.num, described)

    def changed(self, point: gdb.Breakpoint) -> None:
        self.share(None)
        self.enabled[point.number] = point.enabled
        was_hit = point.hit_count > self.hits.get(point.number, 0)
        self.hits[point.number] = point.hit_count
        # An ignore count is of waves, so one matching lane stands for all.
        if was_hit and point.condition:
            others = {
                address for other in gdb.breakpoints() if other != point for address in addresses(other)
            }
            if others.union(each.address for each in self.dprintfs).isdisjoint(addresses(point)):
                with contextlib.suppress(gdb.error):
                    query("counted_hit")

    def revive(self, event: object) -> None:
        """gdb disables a pending breakpoint with a condition, and tells nobody, when new symbols lack its place."""
        for point in gdb.breakpoints():
            if point.pending and not point.enabled and self.enabled.get(point.number):
                point.enabled = True
        if self.pending_dprintfs:
            gdb.execute(f"enable {' '.join(self.pending_dprintfs)}")
        # At a stop, the user may disable them.
        entries = [] if isinstance(event, gdb.StopEvent) else dprintf_entries()
        self.pending_dprintfs = [entry.split()[0] for entry in entries if "<PENDING>" in entry]

    def finish_printing(self, _: object) -> None:
        """At a stop that the user sees, the lanes after the focused one have had no turn at a dprintf."""
        with contextlib.suppress(gdb.error):
            here = [each for each in self.dprintfs if each.address == gdb.newest_frame().pc()]
            if here and (numbers := query("unoffered_lanes")):
                with lanes(""):
                    for number in numbers:
                        focus(number)
                        for each in here:
                            if not each.condition or gdb.parse_and_eval(each.condition):
                                gdb.execute(each.command)


def announce_line_step() -> None:
    """Lets a reverse step follow the focused lane. wavestub cannot tell it from `reverse-stepi` otherwise."""
    with contextlib.suppress(gdb.error):
        query("announce_step", unit="line")


class Unwinder(gdb.unwinder.Unwinder):
    """DWARF has no numbers for the GPU's registers, so gdb would show a callee's as its callers'.
    Those that an unwinder does not give count as not saved. It follows the symbol files' own rules."""

    def __call__(self, pending_frame: gdb.PendingFrame) -> "gdb.UnwindInfo | None":
        frame = pending_frame
        try:
            sp = frame.read_register("rsp")
            if int(sp) >> 60 != STACK_WINDOW or int(sp) & 0xFFFF == OUTERMOST_RECORD:
                return None
            record = sp.cast(sp.type.pointer())
            pc, function = record[0], record[1]
            if not int(function):
                return None
            info = frame.create_unwind_info(types.SimpleNamespace(sp=(record + 2).cast(sp.type), pc=function))
            info.add_saved_register("rip", pc)
            info.add_saved_register("rsp", record + 2)
            info.add_saved_register("rbx", frame.read_register("rbx") - FRAME_BYTES)
        except (gdb.error, ValueError):
            return None
        for each in frame.architecture().registers("all"):
            if each.name in ("r12", "lane") or each.name.startswith("_"):
                with contextlib.suppress(gdb.error, ValueError):
                    info.add_saved_register(each.name, frame.read_register(each.name))
        return info

    def switch(self, enabled: bool) -> None:
        if self.enabled != enabled:
            level = 0
            with contextlib.suppress(gdb.error):
                level = gdb.selected_frame().level()
            self.enabled = enabled
            gdb.invalidate_cached_frames()
            with contextlib.suppress(gdb.error):
                gdb.execute(f"select-frame {level}")


class SetHooks:
    """Around `set`, which may change the lane."""

    def __init__(self) -> None:
        self.was_innermost = False

    def before(self) -> None:
        """gdb cannot assign to an unwinder's copy of `$lane`."""
        self.was_innermost = False
        with contextlib.suppress(gdb.error):
            self.was_innermost = gdb.selected_frame().level() == 0
        unwinder.switch(self.was_innermost)

    def after(self) -> None:
        """gdb keeps a frame selected even if the new lane has others inside it."""
        unwinder.switch(True)
        if self.was_innermost:
            with contextlib.suppress(gdb.error):
                gdb.newest_frame().select()


class RegisterWindow:
    """A TUI window. gdb groups an x86-64 target's registers by its own rules, which have no group for ours."""

    GROUPS = ("scalar", "vector", "all")
    group = "scalar"

    def __init__(self, window: "gdb.TuiWindow") -> None:
        self.window, self.first_line = window, 0
        gdb.events.before_prompt.connect(self.render)

    def render(self, _: object = None) -> None:
        if not self.window.is_valid():
            return
        try:
            cells = gdb.execute(f"info registers {self.group}", to_string=True).splitlines()
        except gdb.error as error:
            cells = [str(error)]
        width, self.window.title = self.window.width, f"{self.group} registers"
        if self.group == "scalar":
            cells = [" ".join(cell.split()[:2]).ljust(24) for cell in cells]
            count = max(1, width // 24)
            cells = ["".join(cells[start : start + count]) for start in range(0, len(cells), count)]
        self.window.erase()
        shown = cells[self.first_line :][: self.window.height]
        self.window.write("\n".join(line[: width - 1] for line in shown))

    def vscroll(self, lines: int) -> None:
        self.first_line = max(0, self.first_line + lines)
        self.render()

    def close(self) -> None:
        gdb.events.before_prompt.disconnect(self.render)


def show_register_group(name: str) -> None:
    """Show the GPU's registers in the TUI: tui reg scalar|vector|all|next|prev."""
    groups = RegisterWindow.GROUPS
    at = groups.index(RegisterWindow.group)
    others = {
        "general": "scalar",
        "float": "vector",
        "next": groups[(at + 1) % len(groups)],
        "prev": groups[at - 1],
    }
    if (group := others.get(name, name)) not in groups:
        raise gdb.GdbError(f"Name one of these groups: {', '.join(groups)}, next, prev.")
    RegisterWindow.group = group
    gdb.execute("layout regs")


def replace_register_window() -> None:
    """In a gdb that has a TUI."""
    with contextlib.suppress(gdb.error, RuntimeError, AttributeError):
        # gdb calls only the methods that a window has, whatever its type stubs say.
        window: Any = RegisterWindow
        gdb.register_window_type("registers", window)
        gdb.execute("tui new-layout regs registers 1 src 1 status 0 cmd 1")
        command("tui reg")(show_register_group)


def refuse_code_object() -> None:
    """gdb takes a code object for i386 code, and then misplaces breakpoints."""
    path = gdb.selected_inferior().progspace.filename
    if path is None or path.startswith("target:"):
        return
    with open(path, "rb") as file:
        if file.read(20)[18:] == EM_AMDGPU:
            print(f"gdb cannot read {path}, and has no need to: wavestub serves its symbols. Unloading it.")
            with gdb.with_parameter("confirm", False):
                gdb.execute("file")


# gdb takes an instance here, whatever its type stubs say.
gdb.disassembler.register_disassembler(Disassembler("amdgcn"), "i386:x86-64")  # type: ignore[arg-type]
# gdb needs no `to_string`, whatever its type stubs say.
gdb.pretty_printers.extend([PositionPrinter.find, LanesPrinter.find])  # type: ignore[list-item]
Comparison("_streq", str.__eq__)
Comparison("_regex", lambda text, pattern: re.match(pattern, text))
Window("local")
Window("private")
breakpoints = Breakpoints()
gdb.events.breakpoint_created.connect(breakpoints.changed)
gdb.events.breakpoint_modified.connect(breakpoints.changed)
gdb.events.new_objfile.connect(breakpoints.revive)
gdb.events.stop.connect(breakpoints.revive)
gdb.events.new_objfile.connect(send_sources)
gdb.events.new_objfile.connect(replace_embedded_sources)
gdb.events.stop.connect(follow_wave_size)
gdb.events.cont.connect(breakpoints.share)
gdb.events.stop.connect(breakpoints.finish_printing)
gdb.execute("define hook-reverse-next\npython announce_line_step()\nend")
gdb.execute("define hook-reverse-step\npython announce_line_step()\nend")
unwinder = Unwinder("wavestub")
gdb.unwinder.register_unwinder(None, unwinder, replace=True)
set_hooks = SetHooks()
for name in ("hook-set", "set hook-variable"):
    gdb.execute(f"define {name}\npython set_hooks.before()\nend")
    gdb.execute(f"define {name.replace('hook', 'hookpost')}\npython set_hooks.after()\nend")
# A command that fails skips its second hook.
gdb.events.before_prompt.connect(lambda *_: unwinder.switch(True))
replace_register_window()
# The symbol files are temporary ones of wavestub's, whose names tell the user nothing.
gdb.execute("set print symbol-loading off")
gdb.execute("set breakpoint pending on")
# Large code objects take seconds to rewrite.
gdb.execute("set remotetimeout 120")
refuse_code_object()
send_sources(None)
