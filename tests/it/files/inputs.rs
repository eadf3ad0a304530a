//! Every reader takes files, pipes and compressed files alike, and no file ends the process without a message.

use std::io::Write;

use flate2::write::ZlibEncoder;

use super::Shell;

#[test]
fn every_reader_takes_pipes_and_compressed_files() {
    let shell = Shell::new();
    shell.output(
        "$W demo --gdb --client-arg={-nx,-batch} \
           --client-arg={-ex,'monitor trace start',-ex,continue,-ex,'monitor trace stop'} \
           --client-arg={-ex,'monitor trace save trace',-ex,'monitor save snapshot'}",
    );
    let registers = crate::common::repository("regdb/registers.json");
    for (command, file) in [
        ("$W triage --json", "$D/umr_block_gfx12.txt"),
        ("$W triage --json", "snapshot"),
        ("$W disasm", "$K"),
        ("$W trace --json", "trace"),
        ("$W regs list --gfx gfx9 --regdb", registers.to_str().unwrap()),
    ] {
        let expected = shell.output(&format!("{command} {file}"));
        for form in [
            "bzip2 < FILE > packed; COMMAND packed",
            "zstd < FILE | COMMAND -",
            "COMMAND <(gzip < FILE | gzip)",
            "{ head -c 99 FILE | xz; tail -c +100 FILE | xz; } | COMMAND /dev/stdin",
        ] {
            let script = form.replace("COMMAND", command).replace("FILE", file);
            assert_eq!(shell.output(&script), expected, "{script}");
        }
    }
    for packer in ["gzip", "bzip2", "xz", "zstd"] {
        shell.fails(&format!("{packer} < $K | head -c -20 | $W disasm -"), 2, "cut short");
    }
}

#[test]
fn what_only_starts_like_a_compressed_file_is_not_unpacked() {
    let shell = Shell::new();
    assert_eq!(
        shell.output("{ echo 'BZ#1234 hangs'; cat $D/agent_v1.txt; } | $W triage --json -"),
        shell.output("$W triage --json $D/agent_v1.txt")
    );
    let buffer = "printf '\\x1f\\x8b\\x80\\x3fdata' > floats; BUFFER=file:floats fill --save 0=/dev/stdout";
    assert_eq!(shell.output(buffer), "ok!\ndata");
}

#[test]
fn a_code_object_is_found_anywhere_in_a_large_file() {
    let shell = Shell::new();
    let across_windows =
        "{ head -c $((2 * 1024 * 1024 - 2)) /dev/zero; cat $K; } > library; $W disasm library";
    assert_eq!(shell.output(across_windows), shell.output("$W disasm $K"));
}

fn snapshot(body: &[u8]) -> Vec<u8> {
    let mut packed =
        ZlibEncoder::new(Vec::from((body.len() as u64).to_le_bytes()), flate2::Compression::best());
    packed.write_all(body).unwrap();
    let checked = packed.finish().unwrap();
    [b"\x89wavestub snap\r\n\x01\0\0\0", &crc32fast::hash(&checked).to_le_bytes()[..], &checked].concat()
}

#[test]
fn a_small_snapshot_cannot_ask_for_much_memory() {
    let (shell, count) = (Shell::new(), 4u32 << 20);
    let empty_blobs = [b"\x81\xa5blobs\xdd", &count.to_be_bytes()[..], &vec![0xa0; count as usize]].concat();
    std::fs::write(shell.path("bomb"), snapshot(&empty_blobs)).unwrap();
    shell.fails("$W triage bomb", 2, "far more values");
}

#[test]
fn running_out_of_memory_is_an_error() {
    let huge = "printf '\\x89wavestub snap\\r\\n\\x01' > huge; truncate -s 1900M huge; ulimit -v 1000000; $W triage huge";
    Shell::new().fails(huge, 2, "out of memory");
}

#[cfg(feature = "fake-driver")]
#[test]
fn the_memory_of_a_core_that_has_changed_is_unavailable() {
    let shell = Shell::new();
    shell.output(
        r#"launch='["'$K'", "--kernel=stray", "--arg=zeros:2M", "--via=kfd"]'
           export WAVESTUB_FAKE='{"run": '$launch', "scenario": {"kfd": {"cores": "."}}}'
           $W attach --pid 4242 --gdb --client-arg={-nx,-batch,-ex,continue,-ex,detach} || test -s merged"#,
    );
    for change in ["truncate -s 0 core", "cp merged core"] {
        shell.output("cp merged core; touch -d yesterday core");
        let stub = crate::common::Stub::start(["dump".as_ref(), shell.path("core").as_os_str()]);
        let change = format!("shell cd {}; {change}", shell.path("").display());
        let text = stub.gdb(&["x/wx 0x102000100000", &change, "x/wx 0x102000180000"]);
        crate::common::assert_in_order(&text, &["0x00000000", "Cannot access memory"]);
        assert!(stub.log().contains("has changed since it was opened"));
    }
}
