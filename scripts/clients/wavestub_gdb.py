"""gdb commands for wavestub: amdgcn disassembly, lanes and dispatches.

`wavestub ... --gdb` loads this file. By hand: `source wavestub_gdb.py`.
"""

import contextlib
import re
from collections.abc import Callable, Iterator

import gdb
import gdb.disassembler

EM_AMDGPU = b"\xe0\x00"
LDS_WINDOW = 0x1_0000_0000_0000
PRIVATE_WINDOW = 0x2_0000_0000_0000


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


def monitor(line: str) -> str:
    thread = gdb.selected_thread()
    if thread is None:
        raise gdb.GdbError("Not connected to wavestub.")
    text = gdb.execute(f"monitor {line} --wave {thread.ptid[1]}", to_string=True)
    if text.startswith("error: "):
        raise gdb.GdbError(text.removeprefix("error: ").strip())
    return text


class Disassembler(gdb.disassembler.Disassembler):
    def __call__(self, info: gdb.disassembler.DisassembleInfo) -> gdb.disassembler.DisassemblerResult | None:
        connection = gdb.selected_inferior().connection
        if not isinstance(connection, gdb.RemoteTargetConnection):
            return None
        reply = connection.send_packet(f"qwavestub.disassemble:{info.address:x}").decode()
        if not reply:
            return None
        size, _, text = reply.partition(";")
        if not text:
            # Raises gdb's own error for unavailable memory.
            info.read_memory(4)
            return gdb.disassembler.DisassemblerResult(4, "(unavailable)")
        return gdb.disassembler.DisassemblerResult(int(size, 16), bytes.fromhex(text).decode())


def register(name: str) -> gdb.Value:
    return gdb.newest_frame().read_register(name)


def is_available(name: str) -> bool:
    try:
        register(name).fetch_lazy()
        return "<unavailable>" not in register(name).format_string(max_elements=1)
    except gdb.error:
        return False


def print_registers(names: list[str]) -> None:
    for name in names:
        value = gdb.parse_and_eval(f"${name}")
        if "<unavailable>" in value.format_string(max_elements=1):
            print(f"{name:<14} <unavailable>")
        elif value.type.code == gdb.TYPE_CODE_UNION:
            print(f"{name:<14} {value['u'].format_string(format='x', max_elements=0, repeat_threshold=0)}")
        else:
            print(f"{name:<14} {value.format_string(format='x'):<18} {value}")


def gpu_registers(vector: bool) -> list[str]:
    """Those that the source holds."""
    names = [each.name for each in gdb.selected_frame().architecture().registers("all")]
    ours = names[names.index("_lane") + 1 :]
    wanted = [name for name in ours if bool(re.fullmatch(r"[va]\d+", name)) == vector]
    return [name for name in wanted if is_available(name)]


@command("info registers")
def info_registers(argument: str) -> None:
    """Show the wave's registers: info registers [NAME... | scalar | vector | all].
    Without a name, those that the source does not hold are left out."""
    names: list[str] = []
    for word in argument.replace("$", "").split() or ["scalar"]:
        if word in ("scalar", "all"):
            names += ["pc", "lane", *gpu_registers(vector=False)]
        if word in ("vector", "all"):
            names += gpu_registers(vector=True)
        if word not in ("scalar", "vector", "all"):
            if gdb.parse_and_eval(f"${word}").type.code == gdb.TYPE_CODE_VOID:
                raise gdb.GdbError(f"Invalid register `{word}'")
            names.append(word)
    print_registers(names)


@command("info all-registers")
def info_all_registers(argument: str) -> None:
    """Show the wave's scalar and vector registers."""
    gdb.execute(f"info registers {argument or 'all'}")


@command("info lanes")
def info_lanes(argument: str) -> None:
    """List the wave's lanes: info lanes [VGPR...]."""
    gdb.write(monitor(f"lanes {argument}"))


@command("info dispatches")
def info_dispatches(argument: str) -> None:
    """List the kernel launches."""
    gdb.write(monitor("dispatches"))


@command("values")
def values(argument: str) -> None:
    """Show a VGPR or memory as numbers: values f16|bf16|f32|i32|u32|hex v3|ADDRESS|local#N|private#N [COUNT]."""
    gdb.write(monitor(f"values {argument}"))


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
def focus_kept() -> Iterator[None]:
    lane = int(register("lane"))
    try:
        yield
    finally:
        focus(lane)


def lanes(states: tuple[str, ...]) -> list[int]:
    rows = re.findall(r"^\*? +(\d+) +(\w+)", monitor("lanes"), re.MULTILINE)
    return [int(lane) for lane, state in rows if state in states]


@command("lane", prefix=True)
def lane(argument: str) -> None:
    """Show the focused lane, or focus another: lane [N]."""
    if not argument:
        print(f"[Current lane is {int(register('lane'))}]")
        return
    number = int(gdb.parse_and_eval(argument))
    focus(number)
    print(
        f"[Switching to lane {number}{'' if number in lanes(('active', 'unknown')) else ', which is inactive'}]"
    )
    gdb.execute("frame")


@command("lane apply")
def lane_apply(argument: str) -> None:
    """Run a command in several lanes: lane apply all [-active|-inactive] COMMAND, or lane apply 0 4-7 COMMAND."""
    match = re.fullmatch(r"(all(?: +-(?:in)?active)?|[\d -]*\d) +(\D.*)", argument)
    if not match:
        raise gdb.GdbError("Usage: lane apply all [-active|-inactive] COMMAND, or lane apply 0 4-7 COMMAND")
    which, line = match.groups()
    if which.startswith("all"):
        state = which.partition("-")[2]
        chosen = lanes((state,) if state else ("active", "inactive", "unknown"))
    else:
        spans = re.findall(r"(\d+)(?:-(\d+))?", which)
        chosen = [
            lane for first, last in spans for lane in range(int(first), min(int(last or first), 64) + 1)
        ]
    with focus_kept():
        for number in chosen:
            focus(number)
            print(f"Lane {number}:")
            gdb.execute(line)


def spans(numbers: list[int]) -> str:
    firsts = [number for number in numbers if number - 1 not in numbers]
    lasts = [number for number in numbers if number + 1 not in numbers]
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts))


@command("lane print")
def lane_print(expression: str) -> None:
    """Show an expression in every active lane, with equal values folded: lane print EXPRESSION."""
    by_value: dict[str, list[int]] = {}
    with focus_kept():
        for number in lanes(("active", "unknown")):
            focus(number)
            try:
                value = str(gdb.parse_and_eval(expression))
            except gdb.error as error:
                value = f"<{error}>"
            by_value.setdefault(value, []).append(number)
    for value, numbers in by_value.items():
        print(f"{'lane' if len(numbers) == 1 else 'lanes'} {spans(numbers)}: {value}")
    if inactive := lanes(("inactive",)):
        print(f"inactive: {spans(inactive)}")


class Window(gdb.Function):
    """The address of an offset: $local(N) in the workgroup's LDS, $private(N) in the focused lane's scratch."""

    def __init__(self, name: str, base: int) -> None:
        super().__init__(name)
        self.base = base

    def invoke(self, *offsets: gdb.Value) -> gdb.Value:
        return gdb.parse_and_eval(f"(void *) {self.base + sum(int(offset) for offset in offsets)}")


class ConditionSharer:
    """gdb sends a stub only conditions on integers, and tries the rest on the focused lane. Given their text,
    wavestub focuses a lane that matches."""

    def __init__(self) -> None:
        self.sent: tuple[int, str] | None = None

    def __call__(self, _: object) -> None:
        connection = gdb.selected_inferior().connection
        if not isinstance(connection, gdb.RemoteTargetConnection):
            return
        conditions = ";".join(
            f"{location.address:x},{point.condition.encode().hex()}"
            for point in gdb.breakpoints()
            if point.condition and point.enabled
            for location in point.locations
        )
        if self.sent != (connection.num, conditions):
            # While the waves run, it has to wait for the next event.
            with contextlib.suppress(gdb.error):
                connection.send_packet(f"qwavestub.conditions:{conditions}")
                self.sent = (connection.num, conditions)


def announce_line_step() -> None:
    """Lets a reverse step follow the focused lane. wavestub cannot tell it from `reverse-stepi` otherwise."""
    connection = gdb.selected_inferior().connection
    if isinstance(connection, gdb.RemoteTargetConnection):
        connection.send_packet("qwavestub.line-step")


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
Window("local", LDS_WINDOW)
Window("private", PRIVATE_WINDOW)
share_conditions = ConditionSharer()
gdb.events.breakpoint_created.connect(share_conditions)
gdb.events.breakpoint_modified.connect(share_conditions)
gdb.events.stop.connect(share_conditions)
gdb.execute("define hook-reverse-next\npython announce_line_step()\nend")
gdb.execute("define hook-reverse-step\npython announce_line_step()\nend")
gdb.execute("set breakpoint pending on")
# Large code objects take seconds to rewrite.
gdb.execute("set remotetimeout 120")
refuse_code_object()
