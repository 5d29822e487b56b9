//! The examples in the README and docs/ work as they are written, and their links lead somewhere.
//!
//! | a block marked | is |
//! | --- | --- |
//! | `toml NAME` | a file that must pass `check` or `test`, and fit the JSON Schema if it is a topology |
//! | `proto NAME`, `json NAME`, `csv NAME` | a file |
//! | `console` | commands, each of which must print the lines after it, in their order. `…` stands for any text |
//! | `console background` | the same, but the command goes on running until the next such block |

use crate::support::broker::Broker;
use crate::support::kafka::Kafka;
use crate::support::process::{self, Folder, Running};
use crate::support::{eventually, free_ports};
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TUTORIAL: &str = "docs/learn/tutorial.md";

/// Each fenced block's first line and its text.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

fn pages() -> Vec<PathBuf> {
    let within = |folder: PathBuf| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let paths = within(ROOT.into()).chain(within(Path::new(ROOT).join("docs")).flat_map(within));
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

fn shows(printed: &str, shown: &str) -> bool {
    let matches = |line: &str, pattern: &str| {
        let parts: Vec<_> = pattern.split('…').map(regex::escape).collect();
        regex::Regex::new(&format!("^{}", parts.join(".*"))).unwrap().is_match(line)
    };
    let mut lines = printed.lines();
    shown.lines().filter(|pattern| *pattern != "…").all(|pattern| lines.any(|line| matches(line, pattern)))
}

/// A reader who follows one page, in a folder of their own.
struct Reader {
    folder: Folder,
    /// Without a broker, a command must print its lines the first time.
    brokers: Option<String>,
    background: Option<Running>,
    examples: usize,
}

impl Reader {
    fn new(brokers: Option<String>) -> Reader {
        let folder = Folder::new();
        std::os::unix::fs::symlink(Path::new(ROOT).join("topologies"), folder.path().join("topologies")).unwrap();
        let schema = folder.run("schema").out;
        Reader { folder: folder.with(".schema.json", schema), brokers, background: None, examples: 0 }
    }

    fn shell(&self, line: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_inphase")).parent().unwrap().display();
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(self.folder.path()).env_remove("RUST_LOG");
        command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
        command.env("INPHASE_LISTEN", "127.0.0.1:0").envs(self.brokers.iter().map(|own| ("INPHASE_BROKERS", own)));
        command
    }

    fn follow(&mut self, page: &Path) {
        for (kind, text) in blocks(&std::fs::read_to_string(page).unwrap()) {
            assert_ne!(kind, "toml", "give the block a file name, so that it is checked:\n{text}");
            match kind.split_once(' ').unwrap_or((kind, "")) {
                ("console", manner) => {
                    for session in format!("\n{}", text.replace("\\\n", "")).split("\n$ ").skip(1) {
                        let (command, shown) = session.split_once('\n').unwrap_or((session, ""));
                        if manner == "background" {
                            self.start(command, shown)
                        } else {
                            self.run(command, shown)
                        }
                        self.examples += 1;
                    }
                }
                (language, name) if !name.is_empty() => {
                    std::fs::write(self.folder.path().join(name), text).unwrap();
                    if language == "toml" {
                        self.check(name, text);
                        self.examples += 1;
                    }
                }
                _ => {}
            }
        }
    }

    fn check(&self, name: &str, text: &str) {
        let folder = self.folder.path();
        let finished = if name == "inphase.toml" {
            let nowhere = format!("127.0.0.1:{}", free_ports::<1>()[0]);
            let arguments = ["run", "topologies/diamond.toml", "--listen", "127.0.0.1:0", "-b", &nowhere];
            let instance = Running::start(process::inphase(folder).args(arguments));
            instance.says("cannot reach Kafka");
            instance.stop()
        } else if text.contains("[[test]]") {
            self.folder.run(&format!("test {name}"))
        } else {
            process::finish(&mut process::python(folder, "../json_schema.py", &[".schema.json", name])).expect(0, &[]);
            self.folder.run(&format!("check {name}"))
        };
        assert_eq!(finished.code, Some(0), "{name}:\n{}{}", finished.out, finished.log);
    }

    fn run(&self, command: &str, shown: &str) {
        let attempt = || {
            let finished = process::finish(&mut self.shell(command));
            let printed = finished.out + &finished.log;
            if finished.code == Some(0) && shows(&printed, shown) { Ok(()) } else { Err(printed) }
        };
        let complaint = |printed: String| format!("`{command}` to print:\n{shown}\nand not:\n{printed}");
        // A reader takes a while between two commands. Only those that change nothing can be tried again.
        if self.brokers.is_some() && ["inphase tail", "inphase why"].iter().any(|start| command.starts_with(start)) {
            eventually(|| attempt().ok(), || complaint(attempt().err().unwrap_or_default()));
        } else if let Err(printed) = attempt() {
            panic!("expected {}", complaint(printed));
        }
    }

    fn start(&mut self, command: &str, shown: &str) {
        self.background.take().map(Running::stop);
        let running = Running::start(&mut self.shell(&format!("exec {command}")));
        eventually(|| shows(&running.log(), shown).then_some(()), || format!("{shown}\nin:\n{}", running.log()));
        self.background = Some(running);
    }
}

#[test]
fn topologies_check_tests_pass_and_commands_print_what_is_shown() {
    let mut examples = 0;
    for page in pages().iter().filter(|page| !page.ends_with(TUTORIAL)) {
        let mut reader = Reader::new(None);
        reader.follow(page);
        examples += reader.examples;
    }
    assert!(examples >= 40, "only {examples} examples were found");
}

#[test]
fn the_tutorial_works_on_a_real_broker() {
    let broker = Broker::start();
    // The tests' brokers create no topic by themselves, as the tutorial's does.
    Kafka::new(&broker.address).create("temperatures", 1, &[]);
    let mut reader = Reader::new(Some(broker.address.clone()));
    reader.follow(&Path::new(ROOT).join(TUTORIAL));
    assert!(reader.examples >= 12, "only {} examples were found", reader.examples);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = regex::Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    let mut links = 0;
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        for found in text.split("```").step_by(2).flat_map(|prose| link.captures_iter(prose)) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            let has_heading = |wanted: regex::Match| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            links += 1;
            if !(target.exists() && found.get(2).is_none_or(has_heading)) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty() && links > 100, "of {links} links: {broken:#?}");
}
