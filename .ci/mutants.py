"""Shows that the simulation guards the protocol: it must fail when any one rule is undone in the shipped code.

Works on a copy of the sources, under the target folder. Arguments, if any, name the mutants to try.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
COPY = TARGET / "mutants"
SEEDS = 2000


@dataclass
class Mutant:
    """`switched` takes the place of `rule`. It acts as the rule does, except where UNDONE is true."""

    name: str
    file: str
    rule: str
    switched: str


SEND_OFFSETS = "port.ask(|reply| ProducerEffect::SendOffsets(offsets, proof, reply)).await"
AWAIT_OFFSETS = "self.await_group_offsets(std::slice::from_ref(&partition)).await?;"
AWAIT_END = "self.await_stable_end(&partition).await?"
ON_UNKNOWN = "Outcome::Unknown(cause) => return Ok(Some(End::CommitFailed(cause))),"
IS_ANSWERED = "!port.ask(ProducerEffect::HasUnansweredEnd).await"

MUTANTS = [
    Mutant("no-fence", "transaction.rs", f"{SEND_OFFSETS}?;", f"let sent = {SEND_OFFSETS}; if !UNDONE {{ sent?; }}"),
    Mutant("no-wait-for-offsets", "state_log.rs", AWAIT_OFFSETS, f"if !UNDONE {{ {AWAIT_OFFSETS} }}"),
    Mutant(
        "no-wait-for-stable-end",
        "state_log.rs",
        f"let end = {AWAIT_END};\n        Ok(",
        f"let end = if UNDONE {{ self.true_end(&partition).await? }} else {{ {AWAIT_END} }};\n        Ok(",
    ),
    Mutant(
        "no-retry-when-trimmed", "state_log.rs", "if is_overtaken_by_trim {", "if is_overtaken_by_trim && !UNDONE {"
    ),
    Mutant("no-retry-when-trimmed-early", "state_log.rs", "if !has_more_by_now {", "if !has_more_by_now || UNDONE {"),
    Mutant(
        "no-restore-after-unknown-commit",
        "task_manager.rs",
        ON_UNKNOWN,
        f"Outcome::Unknown(_) if UNDONE => {{}} {ON_UNKNOWN}",
    ),
    Mutant("no-new-epoch", "transaction.rs", IS_ANSWERED, f"UNDONE || {IS_ANSWERED}"),
    Mutant("no-word-of-the-group", "task_manager.rs", "error.is::<Damage>()", "error.is::<Damage>() && !UNDONE"),
]


def copy_sources() -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, check=True, capture_output=True, text=True)
    for name in filter(None, listed.stdout.split("\0")):
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, COPY / name)


def add_switch(mutant: Mutant) -> None:
    """Lets the variable MUTANT undo the rule in the copy, so that one build serves all mutants."""
    path = COPY / "crates/core/src/instance" / mutant.file
    source = path.read_text()
    if source.count(mutant.rule) != 1:
        sys.exit(f"{mutant.name}: {mutant.file} must hold its rule exactly once")
    is_undone = f'std::env::var("MUTANT").is_ok_and(|name| name == "{mutant.name}")'
    path.write_text(source.replace(mutant.rule, mutant.switched.replace("UNDONE", is_undone)))


def cargo_test(argument: str, **variables: str) -> subprocess.CompletedProcess[str]:
    # Optimising the core would take longer than all the seeds do without it.
    unoptimised = "--config=profile.dev.package.inphase-core.opt-level=0"
    command = ["cargo", "test", unoptimised, "--quiet", "--locked", "--package", "inphase-core", "--lib", argument]
    variables = {**os.environ, "CARGO_TARGET_DIR": str(TARGET), **variables}
    return subprocess.run(command, cwd=COPY, env=variables, check=False, capture_output=True, text=True)


def is_noticed(mutant: Mutant) -> bool:
    ran = cargo_test("sim::the_output", MUTANT=mutant.name, INPHASE_TEST_SEEDS=str(SEEDS))
    complaint = re.search(r"^seed \d+.*", ran.stdout, re.MULTILINE)
    verdict = complaint.group()[:160] if complaint else f"NOT NOTICED in {SEEDS} seeds"
    print(f"{mutant.name}: {verdict}", flush=True)
    return complaint is not None


def main() -> None:
    copy_sources()
    for mutant in MUTANTS:
        add_switch(mutant)
    built = cargo_test("--no-run")
    if built.returncode != 0:
        sys.exit(built.stderr)
    by_name = {mutant.name: mutant for mutant in MUTANTS}
    results = [is_noticed(by_name[name]) for name in sys.argv[1:] or by_name]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
