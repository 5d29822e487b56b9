//! What an edit keeps, and what its new parts write first.

use super::group::Group;
use super::{plan, plan_with};
use crate::lang::topology::Topology;
use crate::plan::{Edit, Plan};
use crate::time::OPEN_RECORDS_BUDGET;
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
fn a_new_window_has_its_past() {
    let new = sink("fields = { old = 'sum(s.x, 1h)', new = 'count(s, 1h)', before = 'prev(s.x)' }");
    assert_eq!(
        after_edit(&sink("fields = { old = 'sum(s.x, 1h)' }"), &new)[..5],
        ["03 out a 17 2 8", "03 out b 4 1 4", "03 out c 1 1 null", "04 out c 1 1 1", "05 out a 24 3 8"]
    );
}

#[test]
fn a_new_field_has_its_value_in_every_row() {
    let old = sink("fields = ['s.x']");
    let text =
        old.topology.text.replace("peer = 'text'", "a = { path = 'y', default = 99 }").replace("'s.x'", "'s.x', 's.a'");
    assert_eq!(
        after_edit(&old, &Plan::new(Topology::valid(&text))),
        ["03 out a 8 -8", "03 out b 4 -4", "03 out c 1 -1", "05 out a 7 -7", "06 out a 0 0"]
    );
}

#[test]
fn a_value_is_written_only_if_the_edit_changes_it() {
    assert_eq!(
        after_edit(&sink("fields = { v = 'least(s.x, 6)' }"), &sink("fields = { v = 'least(s.x, 5)' }")),
        ["03 out a 5", "03 out c 1", "06 out a 0"]
    );
}

#[test]
fn alerts_stay_through_a_change_of_their_source_or_of_the_phase() {
    let rest = "[sinks.out]\ntopic = 'out'\nalert = 's.x > 0'";
    let expected = ["03 out c firing", "06 out a resolved"];
    assert_eq!(after_edit(&plan(rest), &plan_with("1s", "stale_after = '1h'", rest)), expected);
    assert_eq!(after_edit(&plan(rest), &plan_with("500ms", "", rest)), expected);
}

#[test]
fn a_longer_phase_neither_loses_nor_repeats_a_record() {
    let rest = "[sinks.out]\ntopic = 'out'\neach = 's'\nfields = { n = 'count(s, 1h)' }";
    assert_eq!(after_edit(&plan(rest), &plan_with("2s", "", rest)), ["03 out c 1", "05 out a 3", "06 out a 4"]);
}

#[test]
fn the_alerts_of_a_sink_that_is_renamed_are_resolved_under_its_old_name() {
    let renamed = plan("[sinks.hot]\ntopic = 'out'\nalert = 's.x > 5'");
    assert_eq!(
        after_edit(&sink("alert = 's.x > 5'"), &renamed),
        ["03 hot a firing", "03 out a resolved", "06 hot a resolved"]
    );
}

#[test]
fn an_edit_names_all_that_it_reads_and_drops() {
    let old = plan(
        "a = 'ewma(s.x, 1m)'\nb = 'held(a > 3, 30s) and hour() > 8'\nc = 'a + 1'\n[sinks.out]\ntopic = 'out'\nalert = 'b'",
    );
    let renamed = plan(
        "z = 'ewma(s.x, 1m)'\nb = 'held(z > 3, 30s)'\nd = 'count(s, 1h)'\n[sinks.out]\ntopic = 'out'\nalert = 'b'",
    );
    assert_eq!(
        Edit::between(&old, &renamed).to_string(),
        "kept: source s, z\nchanged: b, sink out\nnew: d\nremoved: c\nreads the last 1h1s of source s\nno state is dropped\n"
    );
    let text = old
        .topology
        .text
        .replace("> 3", "> 4")
        .replace("topic = 'out'", "topic = 'new'")
        .replace(", peer = 'text'", "");
    let edit = Edit::between(&old, &Plan::new(Topology::valid(&text)));
    assert_eq!(edit.dropped, ["source s: the values of `peer`", "b: `held` over 30s"]);
    assert!(edit.to_string().contains("reads source s from its beginning\n"));
    assert!(edit.to_string().contains("resolves the alerts of sink out\n"));
}

#[test]
fn a_sink_whose_fields_are_renamed_before_its_last_edit_has_shown_writes_every_row() {
    let partitions = vec![vec![json!({"t": 1, "id": "a", "x": 9}), json!({"t": 2, "id": "b", "x": 1})]];
    let mut group = Group::new(&sink("fields = { v = 's.x' }"), 1, partitions);
    group.catch_up();
    group.output();
    group.migrate(&sink("fields = { v = 'abs(s.x)' }"), 1);
    group.migrate(&sink("fields = { w = 'abs(s.x)' }"), 1);
    group.drain();
    assert_eq!(group.brief(), ["02 out a 9", "02 out b 1"]);
}

#[test]
fn a_new_source_with_an_older_past_makes_no_other_sink_miss_an_alert() {
    let source = |name: &str, kind: i64, settings: &str| {
        format!(
            "[sources.{name}]\ntopic = 'in'\ntime = 't'\nwhere = 'x == {kind}'\nfields = {{ x = 'number' }}\n{settings}\n"
        )
    };
    let sources = source("s", 0, "key = ['id']") + &source("limits", 9, "key = ['id']\ntable = true");
    let text = format!(
        "name = 'test'\nphase = '1s'\n{sources}[sinks.out]\ntopic = 'out'\nalert = 'held(limits.x > 5, 20s)'\n"
    );
    let record = |(t, x): (i64, i64)| json!({"t": t, "id": "a", "site": "b", "x": x});
    let partitions = vec![[(0, 9), (100, 1), (3600, 0), (3610, 0)].map(record).to_vec()];
    let mut group = Group::new(&Plan::new(Topology::valid(&text)), 1, partitions);
    group.drain();
    group.migrate(&Plan::new(Topology::valid(&(text + &source("other", 1, "key = ['site']")))), 1);
    group.partitions[0].push(record((3630, 0)));
    group.drain();
    assert_eq!(group.brief(), ["20 out a firing"]);
}

#[test]
fn warming_reads_through_an_overlap_of_more_records_than_it_would_hold_back() {
    let count = OPEN_RECORDS_BUDGET + 1000;
    let partitions = vec![(0..count).map(|n| json!({"t": 10 + n / 10_000, "id": "a", "x": 1})).collect()];
    let mut group = Group::new(&sink("alert = 's.x > 5'"), 1, partitions);
    group.drain();
    group.migrate(&sink("fields = { n = 'count(s, 1h)' }"), 1);
    group.partitions[0].push(json!({"t": 21, "id": "a"}));
    group.drain();
    assert_eq!(group.brief(), [format!("21 out a {}", count + 1)]);
}
