"""Tries the shipped settings in real editors: check.py WAVESTUB [SCREENSHOT]. scripts/check-editors runs it."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import Locator, Page, expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples/editors"
DEADLINE_SECONDS = 120
SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "workbench.startupEditor": "none",
    "workbench.colorTheme": "Default Dark Modern",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "breadcrumbs.enabled": False,
    "remote.autoForwardPorts": False,
    "extensions.ignoreRecommendations": True,
}


@contextlib.contextmanager
def serving(command: list[str], banner: str, environment: dict[str, str] | None = None) -> Iterator[str]:
    """Runs a server, and gives the address that follows `banner` in its output."""
    pipe, merged = subprocess.PIPE, subprocess.STDOUT
    server = subprocess.Popen(
        command, stdout=pipe, stderr=merged, text=True, env=environment, start_new_session=True
    )
    try:
        assert server.stdout is not None
        yield next(line for line in server.stdout if banner in line).partition(banner)[2].strip()
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def find_command(page: Page, name: str) -> Locator:
    """The palette lists the commands that were enabled as it opened, so it is opened until it has this one."""
    entry = page.locator(".quick-input-list .monaco-list-row", has_text=name).first
    for _ in range(DEADLINE_SECONDS // 3):
        page.keyboard.press("F1")
        with contextlib.suppress(AssertionError, PlaywrightError):
            page.locator(".quick-input-box input").fill(f">{name}", timeout=3000)
            expect(entry).to_be_visible(timeout=3000)
            return entry
        page.keyboard.press("Escape")
    raise AssertionError(f"there is no command {name}")


def run_command(page: Page, name: str) -> None:
    find_command(page, name).click()


def press_f5(page: Page) -> None:
    """The key does nothing until its command is enabled, and a second press would start a second session."""
    find_command(page, "Debug: Start Debugging")
    page.keyboard.press("Escape")
    expect(page.locator(".quick-input-widget")).to_be_hidden()
    page.keyboard.press("F5")


def tell_the_demo_s_story(page: Page) -> None:
    """F5, the fault, another lane, a data breakpoint, and backwards to the writer."""
    variables, stack = page.locator(".debug-variables"), page.locator(".debug-call-stack")

    def row(name: str) -> str:
        return f".monaco-list-row[aria-label^='{name}, value']"

    def expect_i(value: int) -> None:
        expect(variables.locator(row("i"))).to_have_attribute("aria-label", f"i, value {value}")

    page.locator(".explorer-folders-view .monaco-list-row", has_text=".vscode").wait_for()
    run_command(page, "View: Show Run and Debug")
    page.locator(".start-debug-action-item", has_text="wavestub demo").wait_for()
    # A wider side bar shows whole thread names.
    page.mouse.move(347, 300)
    page.mouse.down()
    page.mouse.move(540, 300, steps=5)
    page.mouse.up()
    page.locator(".pane-header", has_text="Watch").click()
    press_f5(page)
    expect(page.locator(".exception-widget")).to_contain_text("lane 0 writes")
    expect_i(0)

    stack.locator(".monaco-list-row", has_text=re.compile(r"/0 lane 1(?!\d)")).locator(
        ".monaco-tl-twistie"
    ).click()
    stack.locator(".stack-frame").nth(1).click()
    expect_i(1)

    variables.locator(row("tile")).click()
    variables.locator(row("slots")).click()
    variables.locator(row("slots")).press("ArrowDown")
    variables.locator(row("[0]")).click(button="right")
    # The menu ignores a click that comes at once.
    page.get_by_role("menuitem", name="Break on Value Change").click(delay=300)
    expect(page.locator(".debug-breakpoints")).to_contain_text("slots")

    page.locator(".debug-toolbar [aria-label^='Reverse']").click()
    expect(stack).to_contain_text("(0,0,0)/1 lane 31")
    run_command(page, "View: Show Run and Debug")
    # Only the rows in view exist, and `tile` is still open and pushes `i` out of it.
    for _ in range(DEADLINE_SECONDS):
        run_command(page, "Debug: Focus on Variables View")
        page.keyboard.press("End")
        page.wait_for_timeout(1000)
        if variables.locator(row("i")).count():
            break
    expect_i(63)
    expect(page.locator(".statusbar")).to_contain_text("Ln 20")


def check_vs_code(folder: Path, screenshot: str | None) -> None:
    workspace, extension = folder / "kernels", folder / "wavestub.vsix"
    launch = json.loads((EXAMPLES / "launch.json").read_text())
    (workspace / ".vscode").mkdir(parents=True)
    (workspace / ".vscode/launch.json").write_text(json.dumps(launch))
    (folder / "data/User").mkdir(parents=True)
    (folder / "data/User/settings.json").write_text(json.dumps(SETTINGS))
    (folder / "data/Machine").mkdir()
    (folder / "data/Machine/settings.json").write_text(
        json.dumps({"wavestub.path": shutil.which("wavestub")})
    )
    # An empty gallery keeps the editor off the network.
    environment = os.environ | {"HOME": str(folder), "EXTENSIONS_GALLERY": "{}"}
    editor = ["code-server", f"--user-data-dir={folder}/data", f"--extensions-dir={folder}/extensions"]
    subprocess.run([ROOT / "scripts/build-vsix", extension], check=True)
    subprocess.run([*editor, f"--install-extension={extension}"], check=True, env=environment)
    quiet = ["telemetry", "update-check", "workspace-trust", "getting-started-override"]
    editor += ["--auth=none", "--bind-addr=127.0.0.1:0", *(f"--disable-{name}" for name in quiet)]
    with serving(editor, "HTTP server listening on ", environment) as url, sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1280, "height": 860})
        page.set_default_timeout(DEADLINE_SECONDS * 1000)
        expect.set_options(timeout=DEADLINE_SECONDS * 1000)
        page.goto(f"{url}?folder={workspace}")
        try:
            tell_the_demo_s_story(page)
        finally:
            if screenshot:
                page.screenshot(path=screenshot)


def expect_output(command: list[str], folder: Path, *parts: str) -> None:
    environment = os.environ | {"HOME": str(folder)}
    timed = ["timeout", str(DEADLINE_SECONDS), *command]
    done = subprocess.run(
        timed, cwd=folder, env=environment, input="", capture_output=True, text=True, check=False
    )
    if not all(part in done.stdout for part in parts):
        sys.exit(f"{command[0]} did not print {parts}:\n{done.stdout}{done.stderr}")


def check_terminal_editors(folder: Path) -> None:
    """Each driver loads an example, runs the demo to its fault, and prints what the editor then shows."""
    drivers = ROOT / "tests/editors"
    neovim = ["nvim", "--headless", "--clean", "-n", "-S"]
    os.environ["EXAMPLES"] = str(EXAMPLES)
    expect_output([*neovim, str(drivers / "nvim-dap.lua")], folder, "k.cl 2", "k.hip 2", "lane 0 writes")
    for command in (
        [*neovim, str(drivers / "termdebug.vim")],
        ["emacs", "-Q", "--batch", "-l", str(drivers / "gdb-mi.el")],
    ):
        with serving(["wavestub", "demo", "--listen=127.0.0.1:0"], "listening on ") as address:
            os.environ["ADDRESS"] = address
            expect_output(command, folder, "smooth.cl:24", "lanes 1-31: 0")


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    os.environ["PATH"] = f"{Path(sys.argv[1]).resolve().parent}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        check_terminal_editors(Path(folder))
        check_vs_code(Path(folder), sys.argv[2] if len(sys.argv) > 2 else None)
    print("VS Code, Neovim, Termdebug and Emacs work")


main()
