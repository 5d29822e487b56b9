//! What an edit keeps, and what its new parts write first.

use super::group::Group;
use super::{plan, plan_with};
use crate::lang::topology::Topology;
use crate::plan::{Edit, Plan};
use serde_json::{Value, json};
use std::sync::Arc;

/// The edit comes between the phases 2 and 3, when a record of phase 3 has been read. Gives what follows it.
fn after_edit(old: &Arc<Plan>, new: &Arc<Plan>) -> Vec<String> {
    let record = |&(t, id, x): &(i64, &str, i64)| -> Value { json!({"t": t, "id": id, "x": x, "y": -x}) };
    let outputs = [(1, 1), (1, 3), (4, 2)].map(|(before, after)| {
        let first = [(1, "a", 9), (1, "b", 4), (2, "a", 8), (3, "c", 1)];
        let mut group = Group::new(old, before, vec![first.iter().map(record).collect()]);
        group.catch_up();
        group.output();
        group.migrate(new, after);
        group.partitions[0].extend([(5, "a", 7), (6, "a", 0)].iter().map(record));
        group.drain();
        group.brief()
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]), "{outputs:#?}");
    outputs[0].clone()
}

fn sink(settings: &str) -> Arc<Plan> {
    plan(&format!("[sinks.out]\ntopic = 'out'\n{settings}"))
}

#[test]
fn an_alert_is_written_only_if_the_edit_changes_it() {
    assert_eq!(
        after_edit(&sink("alert = 's.x > 5'"), &sink("alert = 's.x > 3'")),
        ["03 out b firing", "06 out a resolved"]
    );
    assert_eq!(
        after_edit(&sink("alert = 's.x > 3'"), &sink("alert = 's.x > 5'")),
        ["03 out b resolved", "06 out a resolved"]
    );
}

#[test]
fn old_windows_are_kept_and_new_ones_start_empty() {
    let new = sink("fields = { old = 'sum(s.x, 1h)', new = 'count(s, 1h)', before = 'prev(s.x)' }");
    assert_eq!(
        after_edit(&sink("fields = { old = 'sum(s.x, 1h)' }"), &new)[..5],
        ["03 out a 17 0 8", "03 out b 4 0 4", "03 out c 1 1 null", "04 out c 1 1 1", "05 out a 24 1 8"]
    );
}

#[test]
fn a_new_field_reads_as_its_default_until_a_record_has_it() {
    let old = sink("fields = ['s.x']");
    let text =
        old.topology.text.replace("peer = 'text'", "a = { path = 'y', default = 99 }").replace("'s.x'", "'s.x', 's.a'");
    assert_eq!(
        after_edit(&old, &Plan::new(Topology::valid(&text))),
        ["03 out a 8 99", "03 out b 4 99", "03 out c 1 99", "05 out a 7 -7", "06 out a 0 0"]
    );
}

#[test]
fn a_changed_source_resolves_its_alerts_and_reads_its_open_phases_again() {
    let rest = "[sinks.out]\ntopic = 'out'\nalert = 's.x > 0'";
    let expected =
        ["03 out a resolved", "03 out b resolved", "03 out c firing", "05 out a firing", "06 out a resolved"];
    assert_eq!(after_edit(&plan(rest), &plan_with("1s", "stale_after = '1h'", rest)), expected);
    assert_eq!(after_edit(&plan(rest), &plan_with("500ms", "", rest)), expected);
}

#[test]
fn an_edit_names_all_that_it_drops() {
    let old = plan(
        "a = 'ewma(s.x, 1m)'\nb = 'held(a > 3, 30s) and hour() > 8'\nc = 'a + 1'\n[sinks.out]\ntopic = 'out'\nalert = 'b'",
    );
    let renamed =
        plan("z = 'ewma(s.x, 1m)'\nb = 'held(z > 3, 30s)'\nd = 'prev(z)'\n[sinks.out]\ntopic = 'out'\nalert = 'b'");
    assert_eq!(
        Edit::between(&old, &renamed).to_string(),
        "kept: source s, z\nchanged: b, sink out\nnew, starting empty: d\nremoved: c\nno state is dropped\n"
    );
    let longer = Plan::new(Topology::valid(&old.topology.text.replace("30s", "40s")));
    assert!(Edit::between(&old, &longer).to_string().contains("alerts of sink out may be resolved and fire again"));
    let owing = ["true", "false"].map(|flag| sink(&format!("fields = ['s.x']\ntombstones = {flag}")));
    assert_eq!(Edit::between(&owing[0], &owing[1]).dropped, ["sink out: which rows are owed a tombstone"]);
    let text = old
        .topology
        .text
        .replace("> 3", "> 4")
        .replace("topic = 'out'", "topic = 'new'")
        .replace(", peer = 'text'", "");
    assert_eq!(
        Edit::between(&old, &Plan::new(Topology::valid(&text))).dropped,
        [
            "source s: the values of `peer`",
            "b: `held` over 30s",
            "sink out: which alerts are firing, so they are never resolved"
        ]
    );
}
