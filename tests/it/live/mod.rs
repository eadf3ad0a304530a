//! `attach`, `capture` and `doctor`, over the simulated driver where the build has it.

#[cfg(feature = "fake-driver")]
mod clean_up;
#[cfg(feature = "fake-driver")]
mod commands;
#[cfg(feature = "fake-driver")]
mod debugfs;
#[cfg(feature = "fake-driver")]
mod rig;

use crate::common::wavestub;

/// The GPU and the process are ones that no machine has, so that no real GPU is ever halted.
#[test]
fn without_the_gpu_every_command_exits_3_with_one_line() {
    let cards = std::fs::read_dir("/sys/class/drm").into_iter().flatten().flatten();
    let mut vendors =
        cards.filter_map(|card| std::fs::read_to_string(card.path().join("device/vendor")).ok());
    let has_gpu = vendors.any(|vendor| vendor.trim() == "0x1002");
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("hang.snap");
    let output = output.to_str().unwrap();
    let mut commands = vec![
        vec!["attach", "--gpu", "4000"],
        vec!["attach", "--pid", "2147483647"],
        vec!["capture", "--gpu", "4000", "-o", output],
        vec!["capture", "--pid", "2147483647", "-o", output],
    ];
    commands.extend([vec!["doctor"], vec!["attach", "--", "true"]].into_iter().filter(|_| !has_gpu));
    for command in commands {
        let outcome = wavestub(&command);
        assert_eq!((outcome.status, outcome.stderr.lines().count()), (3, 1), "{command:?}: {outcome:?}");
        assert_eq!(outcome.stderr.contains("no AMD GPU"), !has_gpu);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn exactly_one_target_is_named() {
    let wrong: [&[&str]; 6] = [
        &["attach"],
        &["attach", "--pid", "2147483647", "--gpu", "4000"],
        &["attach", "--pid", "2147483647", "--vmid", "1"],
        &["attach", "--vmid", "1", "--", "true"],
        &["attach", "--gpu", "4000", "--vmid", "16"],
        &["capture", "-o", "unwritten"],
    ];
    for command in wrong {
        assert_eq!(wavestub(command).status, 2, "{command:?}");
    }
}
