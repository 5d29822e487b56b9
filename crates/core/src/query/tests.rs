use super::*;
use crate::data::Phase;
use crate::dataflow::View;
use crate::task::tests::group::Group;
use crate::task::tests::{fixture, plan};
use serde_json::json;
use std::sync::Arc;

/// By task and stage.
struct Views(Arc<PhysicalPlan>, Vec<Vec<Arc<View>>>);

impl ViewSource for Views {
    fn ask(&self, task: usize, question: &Question) -> Result<Found> {
        Ok(question.answer(&self.0, &self.1[task]))
    }
}

impl Views {
    /// Asked for before anything is read, and looked at only when the group has gone on far beyond.
    fn at(plan: &Arc<crate::plan::Plan>, tasks: usize, partitions: &[Vec<serde_json::Value>], frontier: Phase) -> Self {
        let mut group = Group::new(plan, tasks, partitions.to_vec());
        assert!(group.tasks.iter_mut().all(|task| task.look_at(frontier)));
        group.drain();
        assert!(!group.tasks[0].look_at(frontier));
        Self(PhysicalPlan::new(plan, tasks), group.views())
    }

    fn inquiry(&self) -> Inquiry<'_> {
        Inquiry { physical: &self.0, views: self, phase: self.1[0][0].phase }
    }

    fn filter(&self, pairs: &str) -> Filter {
        Filter::parse(&self.0.plan.topology, &pairs.split_whitespace().map(String::from).collect::<Vec<_>>()).unwrap()
    }
}

#[test]
fn why_follows_groups_and_lookups_down_to_records() {
    let plan = plan(
        "mean = 'avg(s.x) by ()'\nhot = 's.x > mean and s.x > s.x at (id = s.peer)'\n\
         [sinks.out]\ntopic = 'out'\nalert = 'held(hot, 5s)'",
    );
    let record = |t, id, x| json!({"t": t, "id": id, "x": x, "peer": "b"});
    let records = [
        record(0, "a", 1),
        record(0, "b", 2),
        record(1, "c", 3),
        record(1, "d\n", 4),
        record(3, "a", 11),
        record(20, "a", 0),
    ];
    let why = |frontier| {
        let views = Views::at(&plan, 3, &[records.to_vec()], frontier);
        views.inquiry().why(0, &views.filter("id=a")).unwrap().to_string()
    };
    insta::assert_snapshot!(why(Phase(6)) + &why(Phase(10)));
}

#[test]
fn answers_are_the_same_for_any_number_of_tasks() {
    let plan = fixture::plan(1);
    let partitions = fixture::input(1);
    let first = partitions.iter().flatten().filter_map(|record| record["t"].as_f64()).fold(f64::MAX, f64::min) as i64;
    let mut firing = 0;
    for frontier in (first + 2..first + 14).step_by(2).map(Phase) {
        let answers = |tasks| {
            let views = Views::at(&plan, tasks, &partitions, frontier);
            let states =
                ["", "id=a", "peer=1"].map(|pairs| views.inquiry().state(&views.filter(pairs)).unwrap().to_string());
            let whys = (0..plan.topology.sinks.len())
                .map(|sink| views.inquiry().why(sink, &Filter::default()).unwrap().to_string());
            states.into_iter().chain(whys).collect::<String>()
        };
        let one = answers(1);
        let four = answers(4);
        assert!(one.lines().count() > 100, "{one}");
        firing += one.matches("is firing").count();
        assert_eq!(one.lines().zip(four.lines()).find(|(one, four)| one != four), None);
        assert_eq!(one.len(), four.len());
    }
    assert!(firing > 0);
}

#[test]
fn after_a_restore_an_alert_keeps_its_time_and_values_say_what_is_known() {
    let plan = plan("high = 's.x > 5'\n[sinks.out]\ntopic = 'out'\nalert = 'high'");
    let records = [(2, 9), (4, 8), (7, 7), (9, 7)].map(|(t, x)| json!({"t": t, "id": "a", "x": x}));
    let mut group = Group::new(&plan, 1, vec![records.to_vec()]);
    group.read(0, 3);
    group.commit(0, crate::task::MarkerKind::Snapshot);
    group.restore();
    assert!(group.tasks[0].look_at(Phase(9)));
    group.drain();
    let views = Views(PhysicalPlan::new(&plan, 1), group.views());
    let state = views.inquiry().state(&views.filter("id=a")).unwrap();
    let since = |entry: &Entry| since_text(entry, &state.phase).unwrap();
    assert_eq!(state.alerts[0].since, "1970-01-01T00:00:02Z");
    assert_eq!(since(&state.rows[0].nodes[0]), "since 00:00:06Z or earlier");
    assert_eq!(since(&state.rows[0].fields[1]), "since 00:00:07Z");
}

#[test]
fn inside_a_loop_why_says_which_rows_it_shows() {
    let plan = plan(
        "top = { start = 's.x', expr = 'max(top) by () + 0 * s.x + 0 * count(top > 0) by (id = s.peer)' }\n\
         [sinks.out]\ntopic = 'out'\nalert = 'top > 5'",
    );
    let records = (10..22).map(|n| json!({"t": 0, "id": n, "x": n, "peer": "10"})).chain([json!({"t": 9, "id": 10})]);
    let views = Views::at(&plan, 1, &[records.collect()], Phase(3));
    let why = views.inquiry().why(0, &views.filter("id=10")).unwrap().to_string();
    assert!(why.contains("max(top) by ()  (12 rows, of which the 10 first by key follow)"), "{why}");
    assert!(why.contains("by (id = s.peer)  (inside a loop, the rows that a field groups cannot be listed)"), "{why}");
}

#[test]
fn pages_reach_every_alert_once_and_words_narrow_them() {
    let plan =
        plan("[sinks.high]\ntopic = 'out'\nalert = 's.x > 0'\n[sinks.odd]\ntopic = 'out'\nalert = 's.x % 2 == 1'");
    let records = (1..=30).map(|n| json!({"t": n / 10, "id": format!("K.{n}"), "x": n}));
    let views = Views::at(&plan, 3, &[records.chain([json!({"t": 9, "id": "z"})]).collect()], Phase(5));
    let all = |sink: &str, words: &str| {
        let mut listed = Vec::new();
        let mut after = Some(String::new());
        while let Some(place) = after {
            let search = AlertSearch::parse(&plan.topology, sink, words, &place).unwrap();
            let page = views.inquiry().page_of_alerts(&search, 7).unwrap();
            assert_eq!((page.firing_alerts, page.by_sink["odd"]), (45, 15));
            listed.extend(page.alerts.iter().map(|alert| format!("{} {}", alert.sink, alert.key["id"])));
            assert_eq!(page.next.is_none(), listed.len() == page.matching_alerts);
            after = page.next;
        }
        listed
    };
    let everything = all("", "");
    assert_eq!(everything[..3], ["high K.30", "high K.20", "high K.21"]);
    assert_eq!(everything.iter().collect::<std::collections::HashSet<_>>().len(), 45);
    assert_eq!(all("odd", "").len(), 15);
    assert_eq!(all("", "ID=k.3"), ["high K.30", "high K.3", "odd K.3"]);
    assert_eq!(all("", "k.3 odd"), ["odd K.3"]);
    assert!(AlertSearch::parse(&plan.topology, "", "", "next").is_err());
}

#[test]
fn a_row_of_an_each_sink_is_explained_by_its_own_record_and_not_by_a_later_one() {
    let plan = plan(
        "usual = 'before(avg(s.x, 1h))'\nodd = 's.x > 5 * usual'\n\
         [sinks.out]\ntopic = 'out'\neach = 's'\nwhen = 'odd and is_new(s.peer, 1h)'",
    );
    let records = [(0.1, 2, "p"), (0.2, 900, "q"), (0.3, 1, "q"), (5.0, 1, "q")]
        .map(|(t, x, peer)| json!({"t": t, "id": "a", "x": x, "peer": peer}));
    let mut group = Group::new(&plan, 1, vec![records.to_vec()]);
    group.read(0, 4);
    let task = &mut group.tasks[0];
    task.advance(group.now);
    task.mark(crate::task::MarkerKind::Routine, group.now);
    while task.finish_oldest() {}
    let rows: Vec<_> =
        task.take_commit().unwrap().written.into_iter().flat_map(|batch| batch.rows.into_vec()).collect();
    fn text(entries: &[Entry]) -> String {
        entries.iter().map(|entry| format!("{}={}[{}]", entry.name, entry.value, text(&entry.inputs))).collect()
    }
    assert_eq!(rows.len(), 1);
    assert_eq!(
        text(&explain_row(&plan, 0, &rows[0]).unwrap()),
        "when=true[odd=true[s.x=900[]usual=2[]]is_new(s.peer, 1h)=true[]]"
    );
}
