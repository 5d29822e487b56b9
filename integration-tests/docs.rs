//! The examples in the README and docs/ work as they are written.

use crate::support::process::{self, Folder, Running};
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each fenced block's first line and its text.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

fn pages() -> Vec<String> {
    let docs = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([Path::new(ROOT).join("README.md")]);
    paths.map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

/// A block that is marked `toml NAME` is a file. In a `console` block, each command must print the lines after
/// it, in their order; `…` ends the part of a line that must match.
#[test]
fn topologies_check_tests_pass_and_commands_print_what_is_shown() {
    let mut examples = 0;
    for page in pages() {
        let mut folder = Folder::new();
        std::os::unix::fs::symlink(Path::new(ROOT).join("topologies"), folder.path().join("topologies")).unwrap();
        for (kind, text) in blocks(&page) {
            assert_ne!(kind, "toml", "give the block a file name, so that it is checked:\n{text}");
            if let Some(name) = kind.strip_prefix("proto ") {
                folder = folder.with(name, text);
            }
            if let Some(name) = kind.strip_prefix("toml ") {
                folder = folder.with(name, text);
                let finished = match name {
                    "inphase.toml" => {
                        let nowhere = format!("127.0.0.1:{}", crate::support::free_ports::<1>()[0]);
                        let arguments = ["run", "topologies/diamond.toml", "--listen", "127.0.0.1:0", "-b", &nowhere];
                        let instance = Running::start(process::inphase(folder.path()).args(arguments));
                        instance.says("cannot reach Kafka");
                        instance.stop()
                    }
                    _ => folder.run(&format!("{} {name}", if text.contains("[[test]]") { "test" } else { "check" })),
                };
                assert_eq!(finished.code, Some(0), "{name}:\n{}{}", finished.out, finished.log);
                examples += 1;
            }
            for session in text.replace("\\\n", "").split("$ inphase ").skip(1).filter(|_| kind == "console") {
                let (command, shown) = session.split_once('\n').unwrap();
                let finished = folder.run(command).expect(0, &[]);
                let mut printed = finished.out.lines().chain(finished.log.lines());
                for line in shown.lines().map(|line| line.split('…').next().unwrap()) {
                    assert!(
                        printed.any(|printed| printed.starts_with(line)),
                        "`{command}` does not print {line:?}:\n{}",
                        finished.out
                    );
                }
                examples += 1;
            }
        }
    }
    assert!(examples >= 15, "only {examples} examples were found");
}
