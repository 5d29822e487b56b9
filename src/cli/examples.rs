//! What `--help` shows after the flags.

const SETTINGS: &str = "Each setting can also come from the --config file (`checkpoint_interval = \"1s\"`; Kafka properties \
                        under `[kafka]`) or a variable (INPHASE_CHECKPOINT_INTERVAL, INPHASE_KAFKA_SASL_PASSWORD).";

/// By command, after the empty name of the program itself.
const EXAMPLES: [(&str, &[&str]); 18] = [
    (
        "",
        &[
            "demo",
            "init readings.csv -o watch.toml",
            "replay watch.toml --input readings=readings.csv",
            "run watch.toml -b kafka:9092",
        ],
    ),
    ("demo", &["demo --duration 1m", "demo --feed localhost:9092"]),
    (
        "run",
        &[
            "run watch.toml -b kafka:9092 --emit-from now",
            "run watch.toml --dry-run --start latest",
            "run watch.toml --tasks 6 --instance-id a",
        ],
    ),
    ("init", &["init readings.csv -o watch.toml"]),
    ("check", &["check watch.toml", "check edited.toml --against watch.toml"]),
    ("replay", &["replay watch.toml --input readings=readings.csv --report report.html"]),
    ("test", &["test tests/watch.toml"]),
    ("explain", &["explain watch.toml --tasks 6", "explain watch.toml --format mermaid"]),
    ("compare", &["compare watch.toml --input readings=readings.csv --phases 1s,10s,1m"]),
    ("state", &["state watch.toml", "state watch.toml --key machine=m7 --json"]),
    (
        "why",
        &[
            "why watch.toml --sink alerts --key machine=m7",
            "why watch.toml --key machine=m7 --at 2026-01-31T08:00:00Z",
            "why fraud.toml --record payments:0:1234",
            "why watch.toml --key machine=m7 --input readings=readings.csv --at 2026-01-31T08:00:00Z",
        ],
    ),
    (
        "tail",
        &[
            "tail watch.toml",
            "tail watch.toml --dead-letters",
            "tail watch.toml --sink alerts --start earliest --drain",
        ],
    ),
    ("schema", &["schema"]),
    ("man", &["man /usr/local/share/man/man1"]),
    (
        "forward",
        &[
            "forward watch.toml --alertmanager http://localhost:9093 --label severity=page",
            "forward watch.toml --sink alerts --webhook https://example.com/hook",
        ],
    ),
    ("rescale", &["rescale watch.toml --tasks 12"]),
    ("reset", &["reset watch.toml --yes"]),
    ("completions", &["completions bash"]),
];

pub fn add(program: clap::Command) -> clap::Command {
    EXAMPLES.iter().fold(program, |program, &(name, lines)| {
        let lines: String = lines.iter().map(|line| format!("\n  inphase {line}")).collect();
        let with_examples = |command: clap::Command| {
            let note =
                if name == "run" { Some(SETTINGS.into()) } else { command.get_after_help().map(ToString::to_string) };
            command.after_help(format!("{}Examples:{lines}", note.map(|note| note + "\n\n").unwrap_or_default()))
        };
        if name.is_empty() { with_examples(program) } else { program.mut_subcommand(name, with_examples) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::Cli;
    use clap::{CommandFactory, Parser};

    #[test]
    fn every_command_has_examples_that_parse() {
        for line in EXAMPLES.iter().flat_map(|(_, lines)| *lines) {
            assert_eq!(
                Cli::try_parse_from(format!("inphase {line}").split(' ')).err().map(|error| error.to_string()),
                None
            );
        }
        for command in add(Cli::command()).get_subcommands() {
            assert!(command.get_after_help().unwrap().to_string().contains(&format!("inphase {}", command.get_name())));
        }
    }
}
