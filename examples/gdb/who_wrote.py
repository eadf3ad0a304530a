"""Finds the wave, lane and line that last wrote a value, by running the simulator backwards.

(gdb) source who_wrote.py
(gdb) who-wrote tile.slots[0]
"""

import gdb


class WhoWrote(gdb.Command):
    """Go back to just before the last change of a value in memory: who-wrote EXPRESSION."""

    def invoke(self, expression: str, from_tty: bool) -> None:
        written = str(gdb.parse_and_eval(expression))
        others = [each for each in gdb.breakpoints() if each.enabled]
        # Without -l, gdb would ignore the writes of other waves.
        gdb.execute(f"watch -l {expression}", to_string=True)
        watch = gdb.breakpoints()[-1]
        try:
            for each in others:
                each.enabled = False
            gdb.execute("reverse-continue", to_string=True)
            found = watch.hit_count > 0
        finally:
            watch.delete()
            for each in others:
                each.enabled = True
        if not found:
            print(f"{expression} has been {written} since the launch.")
            return
        wave, lane = gdb.selected_thread().name, int(gdb.parse_and_eval("$lane"))
        print(
            f"{written} was written by lane {lane} of {wave} at line {gdb.selected_frame().find_sal().line}."
        )


WhoWrote("who-wrote", gdb.COMMAND_RUNNING)
