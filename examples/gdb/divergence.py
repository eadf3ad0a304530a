"""Steps the selected wave to its end or its fault, and prints how full its EXEC mask was on each source line.

(gdb) source divergence.py
"""

from collections import defaultdict
from statistics import median_low

import gdb


def active_lanes_by_line() -> dict[int, list[int]]:
    """For each line, the number of active lanes at each of its instructions."""
    counts: dict[int, list[int]] = defaultdict(list)
    wave = gdb.selected_thread()
    stops: list[gdb.StopEvent] = []
    gdb.events.stop.connect(stops.append)
    while wave is not None and wave.is_valid() and gdb.selected_thread() == wave:
        frame = gdb.newest_frame()
        counts[frame.find_sal().line].append(int(frame.read_register("exec")).bit_count())
        gdb.execute("stepi", to_string=True)
        if stops and isinstance(stops.pop(), gdb.SignalEvent):
            break
    gdb.events.stop.disconnect(stops.append)
    return counts


with gdb.with_parameter("suppress-cli-notifications", True):
    lines = active_lanes_by_line()
# The median leaves out the few instructions that turn on every lane to spill a register.
print("line  instructions  active lanes")
for line, active in sorted(lines.items()):
    print(f"{line:4}  {len(active):12}  {median_low(active):12}")
