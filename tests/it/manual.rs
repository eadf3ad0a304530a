//! Runs the commands that the manual shows.
//!
//! A `console` block is replayed in a copy of `examples/`. Its `(gdb)` or `(lldb)` lines go to the command before
//! them, or to `wavestub demo`. Its other lines must appear in the output in order, with `…` for any text.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{WAVESTUB, assert_in_order, repository, run, transcript};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|end| end == "md"));
    let pages = pages.chain([repository("README.md")]);
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap())).collect()
}

/// The language and the lines of each fenced block, with continued lines joined.
fn blocks(page: &str) -> impl Iterator<Item = (&str, String)> {
    let fenced = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, body)| (language, body.replace("\\\n", "")))
}

fn shell(line: &str, folder: &Path) -> Command {
    let path =
        format!("{}:{}", Path::new(WAVESTUB).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("bash");
    command.args(["-c", line, "bash"]).env("PATH", path).current_dir(folder);
    command
}

fn replay(command: &str, lines: &[&str], folder: &Path) {
    let typed = |prompt| Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix(prompt)));
    let (gdb, lldb) = (typed("(gdb) "), typed("(lldb) "));
    let plain = command.replace(" --gdb", "").replace(" --lldb", "");
    // The client's flags come before a program's own arguments.
    let (own, program) = plain.split_at(plain.find(" -- ").unwrap_or(plain.len()));
    let with_flags = format!("{own} \"$@\"{program}");
    let output = if !gdb.is_empty() {
        transcript(shell(&with_flags, folder).args(crate::common::gdb_flags(&gdb)))
    } else if !lldb.is_empty() {
        let (_script, flags) = crate::common::lldb_flags(&lldb);
        transcript(shell(&with_flags, folder).args(flags))
    } else if lines.is_empty() {
        run(&mut shell(command, folder)).success()
    } else {
        transcript(&mut shell(command, folder))
    };
    let squeeze = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let shown = lines.iter().filter(|line| !line.starts_with("(gdb) ") && !line.starts_with("(lldb) "));
    let parts = Vec::from_iter(shown.flat_map(|line| line.split('…')).map(squeeze));
    let output = Vec::from_iter(output.lines().map(squeeze)).join("\n");
    assert_in_order(&output, &Vec::from_iter(parts.iter().map(String::as_str)));
}

/// Replays the blocks that `is_wanted` picks, each command after `setting`. Returns how many commands that was.
fn replay_page(page: &str, is_wanted: impl Fn(&str) -> bool, setting: &str) -> usize {
    let (folder, mut replayed) = (tempfile::tempdir().unwrap(), 0);
    run(Command::new("cp").arg("-r").arg(repository("examples/.")).arg(folder.path())).success();
    for (_, body) in blocks(page).filter(|(language, body)| *language == "console" && is_wanted(body)) {
        let body =
            if body.starts_with("$ ") { format!("\n{body}") } else { format!("\n$ wavestub demo\n{body}") };
        for part in body.split("\n$ ").skip(1) {
            let lines = Vec::from_iter(part.lines());
            replay(&format!("{setting}{}", lines[0]), &lines[1..], folder.path());
            replayed += 1;
        }
    }
    replayed
}

#[test]
fn console_blocks_show_what_happens() {
    let replayed =
        pages().into_iter().map(|(_, page)| replay_page(&page, |body| !body.contains("$RADV"), ""));
    assert!(replayed.sum::<usize>() > 0);
}

#[test]
#[ignore = "needs a current RADV"]
fn the_vulkan_page_shows_what_happens_on_a_current_driver() {
    let page = std::fs::read_to_string(repository("docs/vulkan.md")).unwrap();
    let setting = format!("RADV={}; ", crate::common::current_radv().display());
    assert!(replay_page(&page, |_| true, &setting) > 4);
}

#[test]
fn the_other_commands_at_least_parse() {
    let folder = tempfile::tempdir().unwrap();
    for (path, page) in pages() {
        for (_, body) in blocks(&page).filter(|(language, _)| ["sh", "text"].contains(language)) {
            let commands = body.lines().map(|line| line.trim_start_matches("$ ").trim_start_matches("sudo "));
            for command in commands.filter(|line| line.starts_with("wavestub ")) {
                // clap has read, and would have refused, everything before it reaches `--help`.
                let own = [" -- ", " #", " >", " <", " |"]
                    .iter()
                    .fold(command, |line, end| line.split(end).next().unwrap());
                let outcome = run(&mut shell(&format!("{own} --help"), folder.path()));
                assert_eq!(outcome.status, 0, "{}: {command}\n{}", path.display(), outcome.stderr);
            }
        }
    }
}

/// The anchors of a page's headings, as code hosts make them.
fn anchors(page: &Path) -> Vec<String> {
    let page = std::fs::read_to_string(page).unwrap().to_lowercase();
    let headings = page.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let is_dropped = |c: char| !c.is_alphanumeric() && !"-_ ".contains(c);
    headings.map(|(_, heading)| heading.replace(is_dropped, "").replace(' ', "-")).collect()
}

#[test]
fn links_lead_somewhere() {
    let mut pending = Vec::from_iter(pages().into_iter().map(|(path, _)| path.canonicalize().unwrap()));
    let mut seen = pending.clone();
    while let Some(path) = pending.pop() {
        let page = std::fs::read_to_string(&path).unwrap();
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let target = target.canonicalize().unwrap_or_else(|_| panic!("{}: {link}", path.display()));
            assert!(
                anchor.is_empty() || anchors(&target).contains(&anchor.into()),
                "{}: {link}",
                path.display()
            );
            if file.ends_with(".md") && !seen.contains(&target) {
                seen.push(target.clone());
                pending.push(target);
            }
        }
    }
}

#[test]
fn the_reference_has_every_command() {
    let reference = std::fs::read_to_string(repository("docs/reference.md")).unwrap();
    let monitor = crate::common::Stub::start(["demo"]).gdb(&["monitor help"]);
    for help in [crate::common::wavestub(["--help"]).success(), monitor] {
        let listed = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
        for name in
            listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next())
        {
            assert!(reference.contains(&format!("`{name}")), "{name}");
        }
    }
}

#[test]
fn completions_and_the_man_page_come_from_the_binary() {
    assert!(crate::common::wavestub(["completions", "bash"]).success().contains("--thread-limit"));
    assert_in_order(
        &crate::common::wavestub(["man"]).success(),
        &[".TH wavestub", "WAVESTUB RUN", "listen", "WAVESTUB TRIAGE", "json", "WAVESTUB REGS DECODE"],
    );
}
