use super::*;
use crate::plan::Plan;

const SOURCES: &str = r#"name = "test"
phase = "1s"
[sources.meter]
topic = "in"
key = ["site", "id"]
stale_after = "1m"
forget_after = "1h"
fields = { watts = "number", on = "bool", label = "text" }
"#;

fn report(text: &str) -> String {
    Topology::load(text).1.render("t.toml", text, false)
}

fn with_nodes(nodes: &str, read: &str) -> String {
    format!("{SOURCES}[nodes]\n{nodes}\n[sinks.out]\ntopic = 'out'\nfields = [{read}]\n")
}

#[test]
fn every_error_is_reported_once_with_its_place_and_a_fix() {
    let nodes = r#"typo = "meter.wats > 1"
bare = "watts * 2"
mixed = "meter.label == \"a\" and\tmeter.watts"
window = """
  moving_avg(meter.watts) \
  + sum(meter.watts)"""
spelled = "mixed && typo"
uses_the_broken = "typo and bare > 1"
ping = "pong"
pong = "ping + 1"
tolerant = { expr = "meter.on", tolerence = 1 }
lookup = "meter.watts at (id = meter.label)""#;
    insta::assert_snapshot!(report(&with_nodes(nodes, "'meter.on', 'tolerant + 1'")));
}

#[test]
fn warnings_name_what_is_rarely_meant() {
    let nodes = r#"short = "held(not meter.on, 100ms)"
quiet = "silent(meter, 1h)"
frozen = "slope(copy, 1m)"
copy = "gauge.level"
unread = "prev(unread) + 1""#;
    let gauge = "[sources.gauge]\ntopic = 'g'\nkey = ['site']\nfields = { level = 'number' }\n";
    insta::assert_snapshot!(report(&(with_nodes(nodes, "'short', 'quiet', 'frozen', 'meter.watts'") + gauge)));
}

#[test]
fn warnings_name_rules_that_miss_records_and_state_that_only_grows() {
    let warnings = |source: &str, sink: &str| {
        let fields = "fields = { x = 'number', on = 'bool' }";
        report(&format!(
            "name = 'n'\nphase = '1s'\n[sources.s]\ntopic = 'in'\n{fields}\n{source}\n\
             [sinks.out]\ntopic = 'out'\nfields = ['s.x', 's.on']\n{sink}"
        ))
    };
    for (sink, advice) in [
        ("when = 'arrived(s) and s.x > 100'", "each = \"s\""),
        ("when = 'followed_by(s.x < 1, s.x > 500, 1m)'", "`sequence(s.x < 1, s.x > 500, 1m)`"),
        ("when = 'count(s, forever) > 1'", "set `forget_after`"),
        ("when = 'count(s, session(1m)) > 1'", "set `forget_after`"),
    ] {
        assert!(warnings("", sink).contains(advice), "{sink}: {}", warnings("", sink));
    }
    for (source, sink) in [
        ("", "each = 's'\nwhen = 'not s.on'"),
        ("", "when = 'count(not s.on, tumbling(1m)) > 1'"),
        ("forget_after = '1d'", "when = 'count(s, forever) > 1'"),
        ("forget_after = 'never'", "when = 'count(s, forever) > 1'"),
    ] {
        assert_eq!(warnings(source, sink), "");
    }
}

#[test]
fn types_and_levels_settle_around_a_cycle() {
    let topology = Topology::valid(&with_nodes(
        "a = 'prev(b)'\nb = 'coalesce(prev(a), meter.label)'\nnever = 'prev(never)'",
        "'a'",
    ));
    assert_eq!(
        (topology.nodes[0].ty, topology.nodes[0].level.show(&topology.key_names)),
        (crate::data::Type::Text, "{id, site}".into())
    );
    assert_eq!(topology.nodes[2].level, Level::GLOBAL);
}

#[test]
fn an_argument_that_is_always_null_keeps_its_source() {
    let topology = Topology::valid(&with_nodes("n = 'count(is_null(if(meter.on, null, null)), 3s)'", "'n'"));
    assert_eq!(Plan::new(topology).topology.nodes[0].expr.first_source(), Some(0));
}

#[test]
fn a_fingerprint_follows_meaning_and_not_layout() {
    let print = |nodes: &str| Plan::new(Topology::valid(&with_nodes(nodes, "'n'"))).fingerprint();
    let original = print("n = 'held(m > 1, 1m)'\nm = 'meter.watts * 2'");
    assert_eq!(original, print("# renamed and reordered\nx = 'meter.watts*2.0'\nn = 'held((x > 1), 60s)'"));
    assert_ne!(original, print("n = 'held(m > 1, 61s)'\nm = 'meter.watts * 2'"));
    assert_ne!(original, print("n = 'held(m > 1, 1m)'\nm = { expr = 'meter.watts * 2', tolerance = 1 }"));
}

#[test]
fn no_damage_to_a_topology_causes_a_panic() {
    let original = with_nodes(
        "a = { expr = \"zscore(meter.watts, 1m, 0.5) - avg(meter.watts) by (site) + b at (site, id = meter.label)\", tolerance = '2%' }\n\
         b = { start = 'meter.watts', expr = 'greatest(b, max(b) by (site), count(meter.on, 5s))', max_rounds = 3 }\n\
         c = \"if(matches(meter.label, '^é'), format('{}', prev(c)), null) in ('x', \\\"\\u00e9\\\") or sent(a)\"",
        "'a', 'c'",
    );
    let pieces: Vec<&str> = original.split_inclusive(|c: char| !c.is_alphanumeric()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut valid = 0;
    for _ in 0..20_000 {
        let mut damaged = pieces.clone();
        for _ in 0..random.usize(1..3) {
            damaged[random.usize(..pieces.len())] =
                if random.bool() { pieces[random.usize(..pieces.len())] } else { "" };
        }
        let text = damaged.concat();
        let (topology, diagnostics) = Topology::load(&text);
        assert_eq!(topology.is_none(), diagnostics.render("t.toml", &text, false).contains("error"), "{text}");
        valid += topology.map(Plan::new).iter().count();
    }
    assert!(valid > 100);
}

#[test]
fn no_topology_and_no_expression_causes_a_panic() {
    let mut valid = 0;
    crate::fuzz::run(|random| {
        let text = crate::dataflow::tests::random::case(random.u64(..) | 1).topology;
        let quoted: Vec<_> = text.match_indices(['"', '\'']).map(|(at, _)| at).collect();
        // Mostly one expression, path or setting, so that the TOML around it stays whole.
        let (start, end) = random
            .choice(quoted.windows(2))
            .filter(|_| random.u8(..8) > 0)
            .map_or((0, text.len()), |pair| (pair[0] + 1, pair[1]));
        let changed = crate::fuzz::mutated(&text.as_bytes()[start..end], random);
        let text = format!("{}{}{}", &text[..start], String::from_utf8_lossy(&changed), &text[end..]);
        let (topology, diagnostics) = Topology::load(&text);
        diagnostics.render("fuzzed.toml", &text, false);
        if let Some(topology) = topology {
            crate::plan::stages::PhysicalPlan::new(&crate::plan::Plan::new(topology), 2);
            valid += 1;
        }
    });
    assert!(valid > 10);
}
