//! Dumps as people paste them, cut them and mix them.

use std::io::Write;

use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::HwReg;

/// The text files in a folder and its subfolders.
fn texts(folder: PathBuf) -> Vec<(PathBuf, String)> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> = paths
        .flat_map(|path| match path.extension().and_then(|extension| extension.to_str()) {
            None => texts(path),
            Some("txt" | "log") => vec![(path.clone(), text(path))],
            Some(_) => Vec::new(),
        })
        .collect();
    found.sort();
    found
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Colours each number, as umr does.
fn coloured(text: &str, escape: &str) -> String {
    let parts = text.as_bytes().chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric());
    let parts = parts.map(|part| str::from_utf8(part).unwrap());
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    parts
        .map(|part| if is_number(part) { format!("{escape}[34;1m{part}{escape}[0m") } else { part.into() })
        .collect()
}

fn pastings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let each_line = |before: &str, after: &str| -> String {
        text.lines().flat_map(|line| [before, line, "\n", after]).collect()
    };
    let joined = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    let wrapped = |line: &str| {
        let words: Vec<_> = line.split_inclusive(' ').collect();
        let lines = words.chunks(if line.contains(" = {") { 9 } else { usize::MAX });
        lines.map(|words| format!("> {}\n", words.concat())).collect::<String>()
    };
    let other_logs = "[W 12:00:01] rank 3: step 7 of 10, status: ok; mode: 1 [0] loss = 0.25 // 5 * 4\n";
    let texts = [
        ("CRLF", text.replace('\n', "\r\n")),
        ("line breaks as spaces", text.replace('\n', " ")),
        ("one line", joined(text)),
        ("no-break spaces", text.replace("  ", " \u{a0}")),
        ("colours", coloured(text, "\x1b")),
        ("colours from a pager", coloured(text, "^[")),
        ("mail", each_line("> > ", "")),
        ("wrapped mail", text.lines().map(wrapped).collect()),
        ("Markdown", format!("It hangs:\n\n```text\n{text}\n```\n\n* Any ideas?\n")),
        ("prompts", format!("me@box:~$ sudo umr -O bits -wa gfx_0.0.0 2>&1\n{text}\nme@box:~$ ")),
        ("ISO timestamps", each_line("2025-03-06T18:53:32.0412345Z ", "")),
        ("journal", each_line("Mar 06 18:53:32 box app[812]: ", "")),
        ("uptime", each_line("[   12.345678] ", "")),
        ("clock", each_line("18:53:32 ", "")),
        ("bare dates", each_line("20250306 18:53:32 ", "")),
        ("compact timestamps", each_line("20250306T185332Z ", "")),
        ("other logs", each_line("", other_logs)),
        ("a JSON string", serde_json::json!({"body": text}).to_string()),
        ("all at once", coloured(&each_line("> [12:00:01] ", ""), "\x1b").replace('\n', "\r\n")),
    ];
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = texts.into_iter().map(|(how, text)| (how, text.into_bytes()));
    texts.chain([("gzip", gzip(text.as_bytes())), ("UTF-16", utf16)]).collect()
}

fn pasting_changes_nothing(folder: PathBuf) {
    for (path, text) in texts(folder) {
        let clean = parse(&text).everything();
        // Lines that a journal has dated already would be weeks apart from those that get their date here.
        let has_dates = text.contains(" kernel: ");
        for (how, pasted) in pastings(&text).into_iter().filter(|(how, _)| !has_dates || *how != "journal") {
            assert_eq!(Dump::parse(&pasted).unwrap().everything(), clean, "{how}: {}", path.display());
        }
    }
}

/// With not even a space for each line break, umr's records can still be told apart.
fn joining_changes_nothing(folder: PathBuf) {
    for (path, text) in texts(folder).into_iter().filter(|(_, text)| text.contains("pgm[")) {
        assert_eq!(
            parse(&text.replace('\n', "")).everything(),
            parse(&text).everything(),
            "{}",
            path.display()
        );
    }
}

#[test]
fn pasting_changes_no_fixture() {
    joining_changes_nothing(fixture(""));
    pasting_changes_nothing(fixture(""));
}

#[test]
#[ignore = "needs the samples"]
fn pasting_changes_no_sample() {
    joining_changes_nothing(sample(""));
    pasting_changes_nothing(sample(""));
}

fn agrees(place: Place, value: u64, whole: Option<&u64>) -> bool {
    match place {
        // The size of the wave may be among what is lost, and so may the sign that it had ended.
        Place::Scalar(Scalar::Exec | Scalar::Vcc) => whole.is_some_and(|&whole| whole as u32 == value as u32),
        Place::Scalar(Scalar::Hw(HwReg::GprAlloc)) => value == whole.copied().unwrap_or(0),
        _ => whole == Some(&value),
    }
}

/// Asserts that each wave of `part` is one of `whole` with values left out. Returns whether any are.
#[track_caller]
fn assert_nothing_invented(part: &mut Dump, whole: &[BTreeMap<Place, u64>], context: &str) -> bool {
    let mut lacks = false;
    for id in part.waves(usize::MAX).unwrap() {
        let values = part.values(id);
        let holds = |wave: &&BTreeMap<_, _>| {
            values.iter().all(|(place, &value)| agrees(*place, value, wave.get(place)))
        };
        let mut fitting = whole.iter().filter(holds).peekable();
        assert!(fitting.peek().is_some(), "{context}: no wave has {values:x?}");
        lacks |= fitting.all(|wave| wave.len() > values.len());
    }
    lacks
}

fn all_values(dump: &mut Dump) -> Vec<BTreeMap<Place, u64>> {
    dump.waves(usize::MAX).unwrap().into_iter().map(|id| dump.values(id)).collect()
}

/// Cuts each file at about `cuts` places in its first waves.
fn cutting_invents_nothing(folder: PathBuf, cuts: usize) {
    for (path, text) in texts(folder) {
        let mut whole = parse(&text);
        let (values, code) = (all_values(&mut whole), whole.code());
        // Interleaving may show only after the cut.
        let length = if whole.warns("interleaved") { 0 } else { text.len().min(24_000) };
        for end in (0..length).step_by((length / cuts) | 1) {
            let Ok(mut part) = Dump::parse(&text.as_bytes()[..end]) else { continue };
            let context = format!("{} up to {end}", path.display());
            assert_nothing_invented(&mut part, &values, &context);
            // Some forms have no closing line. There, only the waves before show that one is not whole.
            if text.len() < 24_000 && whole.evidence.warnings.iter().all(|warning| warning.contains("halt")) {
                let mut longer = Dump::parse(&[text.as_bytes(), &text.as_bytes()[..end]].concat()).unwrap();
                assert!(
                    !assert_nothing_invented(&mut longer, &values, &context) || longer.warns("cut short"),
                    "{context}"
                );
            }
            assert!(
                part.waves.is_empty() || part.code().iter().all(|(at, word)| code.get(at) == Some(word)),
                "{context}"
            );
            let known = |address| whole.evidence.faults.iter().any(|fault| fault.address == address);
            assert!(part.evidence.faults.iter().all(|fault| known(fault.address)), "{context}");
            let listing = &whole.evidence.listing;
            assert!(part.evidence.listing.iter().all(|(at, text)| listing[at] == *text), "{context}");
        }
    }
}

const CUTS: usize = 40;

#[test]
fn a_fixture_cut_short_invents_nothing() {
    cutting_invents_nothing(fixture(""), CUTS);
}

#[test]
#[ignore = "needs the samples"]
fn a_sample_cut_short_invents_nothing() {
    cutting_invents_nothing(sample(""), CUTS);
}

#[test]
fn a_lost_or_torn_line_invents_nothing() {
    for (path, text) in texts(fixture("")) {
        let values = all_values(&mut parse(&text));
        let mut start = 0;
        for line in text.split_inclusive('\n') {
            let (before, after) = (&text[..start], &text[start + line.len()..]);
            let (head, tail) = line.split_at(start % line.len());
            start += line.len();
            if line.trim().is_empty() {
                continue;
            }
            for (how, damaged) in [
                ("lost", format!("{before}{after}")),
                (
                    "torn",
                    format!("{before}{head}[ERROR]: No valid mapping for 3@80010007d000\n{tail}{after}"),
                ),
                ("the first", format!("{line}{after}")),
            ] {
                if let Ok(mut dump) = Dump::parse(damaged.as_bytes()) {
                    assert_nothing_invented(
                        &mut dump,
                        &values,
                        &format!("{}: {line:?} is {how}", path.display()),
                    );
                }
            }
        }
    }
}

#[test]
fn a_row_that_lacks_a_value_is_left_out() {
    let dump = parse(&text(fixture("umr_bits_gfx9.txt")).replace(" 70010105", "").replace("50010005, ", ""));
    assert_eq!(
        (dump.lane(1, Vector::Vgpr(1), 0), dump.lane(1, Vector::Vgpr(2), 0)),
        (None, Some(0x7001_0200))
    );
    assert_eq!((dump.get(1, Scalar::Sgpr(6)), dump.get(1, Scalar::Sgpr(8))), (None, Some(0x5001_0008)));
    assert!(dump.warns("torn rows, whose values are unavailable: 2"));
}

#[test]
fn a_wave_that_ended_or_still_runs_raises_no_fault() {
    let whole = text(fixture("umr_block_gfx11.txt"));
    let ended =
        parse(&whole.replace("TRAPSTS: 00000100", "TRAPSTS: 101ebcef").replace("50010001", "bebebeef"));
    assert_eq!((ended.reason(1), ended.get(1, Scalar::Hw(HwReg::Trapsts))), (None, None));
    assert!(ended.warns("bebebeef") && ended.get(1, Scalar::Sgpr(1)).is_none());
    let running = parse(&whole.replace("TRAPSTS: 00000000", "TRAPSTS: 00000800"));
    assert_eq!(running.reason(0), None);
}

#[test]
fn a_gzip_file_cut_short_gives_what_it_holds() {
    let packed = gzip(text(fixture("umr_block_gfx12.txt")).as_bytes());
    let dump = Dump::parse(&packed[..packed.len() * 2 / 3]).unwrap();
    assert!(dump.warns("cut short") && dump.waves.len() == 2);
}

#[test]
fn records_are_read_across_the_ends_of_the_window() {
    let one = coloured(&text(fixture("umr_block_gfx11.txt")), "\x1b");
    // The copies make one moment only if each is read alike.
    let (mut many, values) = (parse(&one.repeat(80)), all_values(&mut parse(&one)));
    assert_eq!((all_values(&mut many), &many.evidence.warnings), (values, &parse(&one).evidence.warnings));
    assert!(many.evidence.moments.is_empty());
}

/// The same program in another process: other addresses, and other values in its SGPRs and VGPRs.
fn another_process(text: &str) -> String {
    text.replace("7f12", "7e34").replace(" 500", " 600").replace("] 700", "] 800").replace("1d5", "2d5")
}

#[test]
fn processes_that_write_in_turn_are_not_interleaved() {
    let first = text(fixture("agent_v2_gfx11.txt"));
    let dump = parse(&(another_process(&first) + &first));
    assert_eq!((dump.evidence.warnings.len(), dump.get(2, Scalar::Sgpr(0))), (0, Some(0x5001_0000)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn interleaving_yields_no_doubtful_register(
        turns in prop::collection::vec(1_usize..200, 1..40),
        by_lines: bool,
    ) {
        let first = text(fixture("agent_v2_gfx90a.txt"));
        let second = another_process(&first);
        let values = [&first, &second].map(|text| all_values(&mut parse(text))).concat();
        let mut pieces = [&first, &second].map(|text| text.split_inclusive(if by_lines { '\n' } else { ' ' }).peekable());
        let mut mixed = String::new();
        for (turn, length) in turns.iter().cycle().enumerate() {
            mixed.extend(pieces[turn % 2].by_ref().take(if by_lines { length % 12 + 1 } else { *length }));
            if pieces.iter_mut().all(|pieces| pieces.peek().is_none()) {
                break;
            }
        }
        let mut dump = parse(&mixed);
        assert_nothing_invented(&mut dump, &values, "interleaved");
        prop_assert!(dump.warns("interleaved"));
    }

    #[test]
    fn no_mixture_of_dumps_panics(
        splices in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index, u8, u8)>(), 1..60),
    ) {
        const ODD: [&str; 6] = ["", "", "ffffffffffffffff", "0", "255", "\u{1b}["];
        let (files, mut mixed) = (texts(fixture("")), Vec::new());
        for (file, start, length, odd) in splices {
            let text = file.get(&files).1.as_bytes();
            mixed.extend(text[start.index(text.len())..].iter().take(4 * usize::from(length)));
            mixed.extend(ODD[usize::from(odd) % ODD.len()].bytes());
        }
        if let Ok(mut dump) = Dump::parse(&mixed) {
            dump.everything();
        }
    }

    #[test]
    fn a_damaged_archive_is_refused_or_invents_nothing(
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let dump = text(fixture("agent_v2_gfx11.txt"));
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        zip.start_file("agent.log", zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut zip, dump.as_bytes()).unwrap();
        let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_size(dump.len() as u64);
        tar.append_data(&mut header, "agent.log", dump.as_bytes()).unwrap();
        // A tar has a checksum of its headers alone.
        let (zip, tar) = (zip.finish().unwrap().into_inner(), tar.into_inner().unwrap());
        for (checked, mut archive) in [(zip.len(), zip), (512, tar)] {
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut archive[..checked]) = *byte);
            if let Ok(mut damaged) = Dump::parse(&archive) {
                assert_nothing_invented(&mut damaged, &all_values(&mut parse(&dump)), "damaged");
            }
        }
    }

    /// The checksum is right, as in a file made to do harm.
    #[test]
    fn no_snapshot_panics(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let file = std::fs::read(fixture("version1.snapshot")).unwrap();
        let mut body = rmp_serde::to_vec_named(&crate::target::snapshot::decode(&(&file).into()).unwrap().0).unwrap();
        for (at, byte) in changes {
            *at.get_mut(&mut body) = byte;
        }
        let file = rmp_serde::from_slice(&body).map(|snapshot| crate::target::snapshot::encode(&snapshot).unwrap());
        if let Ok(Ok(mut dump)) = file.map(|file| Dump::parse(&file)) {
            dump.waves(usize::MAX).unwrap().into_iter().for_each(|id| drop(dump.values(id)));
        }
    }
}
