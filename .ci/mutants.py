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
    name: str
    file: str
    rule: str
    undone: str


MUTANTS = [
    Mutant(
        "no-fence",
        "transaction.rs",
        "port.ask(|reply| ProducerEffect::SendOffsets(offsets, proof, reply)).await?;",
        "let _ = port.ask(|reply| ProducerEffect::SendOffsets(offsets, proof, reply)).await;",
    ),
    Mutant(
        "no-wait-for-offsets",
        "state_log.rs",
        "self.await_group_offsets(std::slice::from_ref(&partition)).await?;",
        "",
    ),
    Mutant(
        "no-wait-for-stable-end",
        "state_log.rs",
        "let end = self.await_stable_end(&partition).await?;\n        Ok(",
        "let end = self.true_end(&partition).await?;\n        Ok(",
    ),
    Mutant("no-retry-when-trimmed", "state_log.rs", "if is_overtaken_by_trim {", "if false {"),
    Mutant("no-retry-when-trimmed-early", "state_log.rs", "if !has_more_by_now {", "if true {"),
    Mutant(
        "no-restore-after-unknown-commit",
        "task_manager.rs",
        "Outcome::Unknown(cause) => return Ok(Some(End::CommitFailed(cause))),",
        "Outcome::Unknown(_) => {}",
    ),
    Mutant("no-new-epoch", "transaction.rs", "!port.ask(ProducerEffect::HasUnansweredEnd).await", "true"),
    Mutant("no-word-of-the-group", "task_manager.rs", "error.is::<Damage>()", "false"),
]


def copy_sources() -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, check=True, capture_output=True, text=True)
    for name in filter(None, listed.stdout.split("\0")):
        (COPY / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, COPY / name)


def simulate() -> str | None:
    """Returns the simulation's first complaint. A copy that does not build is an error."""
    command = ["cargo", "test", "--quiet", "--locked", "--package", "inphase-core", "--lib"]
    variables = {**os.environ, "CARGO_TARGET_DIR": str(TARGET), "INPHASE_TEST_SEEDS": str(SEEDS)}
    built = subprocess.run([*command, "--no-run"], cwd=COPY, env=variables, check=False, capture_output=True, text=True)
    if built.returncode != 0:
        sys.exit(built.stderr)
    ran = subprocess.run([*command, "sim::"], cwd=COPY, env=variables, check=False, capture_output=True, text=True)
    complaint = re.search(r"^seed \d+.*", ran.stdout, re.MULTILINE)
    return complaint.group()[:160] if complaint else None


def is_noticed(mutant: Mutant) -> bool:
    path = COPY / "crates/core/src/instance" / mutant.file
    shipped = path.read_text()
    if shipped.count(mutant.rule) != 1:
        sys.exit(f"{mutant.name}: {mutant.file} must hold its rule exactly once")
    path.write_text(shipped.replace(mutant.rule, mutant.undone))
    complaint = simulate()
    path.write_text(shipped)
    print(f"{mutant.name}: {complaint or f'NOT NOTICED in {SEEDS} seeds'}", flush=True)
    return complaint is not None


def main() -> None:
    by_name = {mutant.name: mutant for mutant in MUTANTS}
    copy_sources()
    results = [is_noticed(by_name[name]) for name in sys.argv[1:] or by_name]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
