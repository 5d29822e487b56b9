//! Random topologies and inputs. Most nodes hold whole numbers, so that a naive evaluator gets the same bits.

use serde_json::{Value, json};

/// By level: global, `{site}`, `{site, unit}`.
const KEYS: [&str; 3] = ["", "site", "site, unit"];

/// `N` and `B` are a number and a bool of the level, `n` and `b` may be coarser, `S` is a source, `W` a window.
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "(N + n)", "(n - N)", "(N * 3 % 7)", "if(b, N, n)", "coalesce(N, n)", "greatest(N, n)", "prev(N)", "delay(N, W)",
    "last_known(N)", "moving_min(N, W)", "moving_max(N, W)", "integral(N, W)", "increase(N, W)", "cusum(N, 4)",
    "count(S, W)", "sum(S.x, W)", "max(S.x, W)", "distinct(S.x, W)", "quantile(S.x, W, 0.5)",
    "floor(9 * moving_avg(floor(N) % 9, W))", "floor(9 * moving_stddev(floor(N) % 9, W))", "floor(9 * slope(floor(N) % 9, W))",
    "floor(9 * zscore(floor(N) % 9, W, 0.5))", "floor(9 * corr(floor(N) % 9, floor(n) % 9, W))",
    "floor(9 * avg(S.x, W))", "floor(9 * stddev(S.x, W))", "floor(9 * rate(N, W))", "floor(9 * ewma(floor(N) % 9, W) + 0.01)",
    "floor(time(S))", "(N + now() + hour() + weekday())",
];
#[rustfmt::skip]
const BOOLS: &[&str] = &[
    "(N > n)", "(N == n)", "(B and b)", "(b or B)", "(not B)", "is_null(N)", "changed(N)", "rose(B)", "fell(B)",
    "held(B, W)", "within(B, W)", "followed_by(B, b, W)", "not_followed_by(B, b, W)", "latch(B, b)", "silent(S, W)",
    "arrived(S)", "(B or every(W))", "(best_fit(floor(N) % 9, 9s) == 'step')", "(best_fit(floor(N) % 9, 6s) == 'trend')",
];
/// For a record of the source `S`. `R` and `C` are a number and a bool for that record, and `E` and `D` the same with the
/// source named. `V` is a window of any kind, and `T` any source of the level.
#[rustfmt::skip]
const RECORD_NUMBERS: &[&str] = &[
    "(R + n)", "(R - R)", "if(C, R, N)", "before(E)", "before(E, 2)", "count(S, V)", "count(D, V)", "sum(E, V)", "min(E, V)",
    "max(E, V)", "distinct(E, V)", "first(E, V)", "last(E, V)", "quantile(E, V, 0.5)", "floor(9 * avg(floor(E) % 9, V))",
    "floor(4 * (time(S) - before(time(S))))", "length(upper(format('ß{}', R)))", "number(extract(format('x{}', R), '[0-9]+'))",
    "number(replace(S.peer, '1', '77'))", "number(format_time(60 * floor(R), '%M'))", "floor(9 * (sin(R) + cos(R)) + 0.01)",
    "floor(9 * atan2(R, 1) + 0.01)", "floor(distance(R % 9, 1, 50, R % 9))",
];
#[rustfmt::skip]
const RECORD_BOOLS: &[&str] = &[
    "(R > n)", "(R == R)", "(C and b)", "(C or C)", "any(D, V)", "is_new(E, V)", "before(D)", "sequence(T.on, D, W)",
    "sequence(D, T.x > 1, D, W)", "ends_with(S.peer, '1')", "in_cidr(format('10.0.0.{}', R), '10.0.0.0/30')",
];
const WINDOWS: &[&str] =
    &["W", "W", "tumbling(W)", "session(W)", "records(1)", "records(3)", "since(S.x == 2)", "forever"];
/// These go straight to a sink, and are compared only between runs of the engine.
#[rustfmt::skip]
const INEXACT: &[&str] = &[
    "moving_avg(N / 3, W)", "moving_stddev(N / 3, W)", "zscore(N, W)", "slope(N / 7, W)", "corr(N, n, W)", "ewma(N, W)",
    "rate(N, W)", "avg(S.x / 3, W)", "stddev(S.x / 3, W)", "best_fit(N, 9s)", "stddev(N / 3) by (site)",
    "sum(N / 3) by ()", "arg_max(unit, N) by (site)", "line + trend(line)", "sent(line)", "format('{}', prev(S.peer))",
    "N + hour() + now()",
];

pub struct Case {
    pub topology: String,
    /// The partitions of the one topic.
    pub partitions: Vec<Vec<Value>>,
}

struct Generator {
    random: fastrand::Rng,
    /// Each name with its level, and whether it is a number.
    columns: Vec<(String, usize, bool)>,
    /// While an expression for records is made: their source.
    record_source: Option<usize>,
    /// Those whose records or pairs sinks may write.
    written_sources: Vec<usize>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.random.usize(..among.len())].clone()
    }

    fn expression(&mut self, level: usize, is_number: bool, depth: u32) -> String {
        let deeper = depth.saturating_sub(1);
        match self.random.u8(..12) {
            _ if depth == 0 => {
                let fitting = self.columns.iter().filter(|column| (column.1, column.2) == (level, is_number));
                let names: Vec<_> = fitting.map(|column| column.0.clone()).collect();
                self.pick(&names)
            }
            0 | 1 if level < 2 => {
                let function = self.pick(if is_number { &["sum", "min", "max", "count"] } else { &["any", "all"] });
                format!("{function}({}) by ({})", self.expression(2, is_number, deeper), KEYS[level])
            }
            3 if level == 1 && is_number && self.random.bool() => {
                let function = self.pick(&["arg_max", "arg_min"]);
                format!("{function}(s3.x, {}) by (site)", self.expression(2, true, deeper))
            }
            2 if level == 1 && is_number => format!("sum({}) by (site = s2.peer)", self.expression(2, true, deeper)),
            2 if level == 2 => format!("({}) at (site, unit = s2.peer)", self.expression(2, is_number, deeper)),
            _ => {
                let form = self.pick(if is_number { NUMBERS } else { BOOLS });
                self.fill(form, level, deeper)
            }
        }
    }

    fn for_record(&mut self, level: usize, is_number: bool, depth: u32) -> String {
        let form = match (depth, is_number) {
            (0, true) if level == 2 => {
                self.pick(&["S.x", "N", "(N at (site, unit = S.peer))", "(s1.x at (site = S.peer))"])
            }
            (0, true) => self.pick(&["S.x", "N", "(s1.x at (site = '1'))"]),
            (0, false) => self.pick(&["S.on", "(S.x > 1)", "B"]),
            (_, true) => self.pick(RECORD_NUMBERS),
            (_, false) => self.pick(RECORD_BOOLS),
        };
        self.fill(form, level, depth.saturating_sub(1))
    }

    fn fill(&mut self, form: &str, level: usize, depth: u32) -> String {
        let mut word = |word: &str| match word {
            "R" | "C" => self.for_record(level, word == "R", depth),
            "E" => self.fill("each(S, R)", level, depth),
            "D" => self.fill("each(S, C)", level, depth),
            "V" => {
                let window = self.pick(WINDOWS);
                self.fill(window, level, depth)
            }
            "S" if let Some(source) = self.record_source => format!("s{source}"),
            "N" | "B" => self.expression(level, word == "N", depth),
            "n" | "b" => {
                let level = self.random.usize(..=level);
                self.expression(level, word == "n", depth)
            }
            "S" | "T" if level == 2 => self.pick(&["s2", "s3"]).into(),
            "S" | "T" => format!("s{level}"),
            "W" => format!("{}s", self.pick(&[1, 2, 3, 6])),
            other => other.into(),
        };
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let pieces = form
            .split_inclusive(|c| !is_in_word(c))
            .map(|piece| piece.split_at(piece.find(|c| !is_in_word(c)).unwrap_or(piece.len())));
        pieces.map(|(start, rest)| word(start) + rest).collect()
    }

    fn source(&mut self, id: usize) -> String {
        let level = id.min(2);
        self.columns.extend([(format!("s{id}.x"), level, true), (format!("s{id}.on"), level, false)]);
        let key: Vec<_> = KEYS[level].split(", ").filter(|name| !name.is_empty()).collect();
        let default = self.pick(&["", "default = 1"]);
        // What an `each` sink writes for a key that is deleted has a test of its own.
        let deletes = if self.written_sources.contains(&id) { "" } else { "delete_when = 'x == 9'\n" };
        let table = if id < 2 { "table = true\n" } else { "" };
        let optional = ["stale_after = '3s'\n", "forget_after = '4s'\n", deletes, table]
            .map(|line| self.pick(&[line, ""]))
            .concat();
        format!(
            "[sources.s{id}]\ntopic = 'in'\ntime = 't'\ngrace = '2s'\nkey = {key:?}\nwhere = 'source == {id}'\n{optional}\
             fields = {{ source = 'number', x = {{ {default} }}, on = 'bool', peer = 'text' }}\n"
        )
    }

    fn node_and_sink(&mut self, id: usize) -> (String, String) {
        let name = format!("n{id}");
        let level = self.pick(&[0, 1, 2, 2]);
        let is_number = self.random.bool();
        let body = self.expression(level, is_number, 2);
        let definition = match self.random.u8(..7) {
            0 if is_number => format!("{{ expr = \"{body}\", tolerance = 2 }}"),
            1 if is_number => format!("\"(coalesce(prev({name}), 1) + {body}) % 5\""),
            2 if is_number && level == 2 => {
                let step = self
                    .pick(&["X at (site, unit = s2.peer) - 1", "max(X) by (site, unit = s3.peer) - 2"])
                    .replace('X', &name);
                let step =
                    self.pick(&[format!("greatest({name}, {step})"), format!("coalesce({step}, {name} * 3) % 7")]);
                let rounds = self.pick(&[1, 2, 9]);
                let precision = self.pick(&[0, 0, 1]);
                format!("{{ start = \"{body}\", expr = \"{step}\", max_rounds = {rounds}, precision = {precision} }}")
            }
            _ => format!("\"{body}\""),
        };
        self.columns.push((name.clone(), level, is_number));
        let condition = self.expression(level, false, 1);
        let settings = self
            .pick(&["", "tombstones = true", "alert = \"C\"", "when = \"C\"\ntombstones = true"])
            .replace('C', &condition);
        (
            format!("{name} = {definition}\n"),
            format!("[sinks.{name}]\ntopic = 'out'\nfields = ['{name}']\n{settings}\n"),
        )
    }

    /// The same expressions for the phase and for each record; then pairs, places and severities.
    fn record_sinks(&mut self) -> String {
        let source = self.pick(&[1, 2, 2, 3]);
        let level = source.min(2);
        self.record_source = Some(source);
        let fields = self.fill("fields = { v = \"R\", c = \"C\", some = \"collect(floor(E), V, 2)\" }\n", level, 2);
        let mut sinks = format!("[sinks.phases]\ntopic = 'out'\n{fields}");
        if self.written_sources.contains(&source) {
            let when = self.pick(&["", "when = \"C\"\n"]);
            sinks +=
                &format!("[sinks.records]\ntopic = 'out'\neach = 's{source}'\n{}{fields}", self.fill(when, level, 1));
        }
        self.record_source = None;
        let pairs = "[sinks.pairs]\ntopic = 'out'\neach = ['s3', 's2']\nwithin = '1500ms'\nwhen = 'not s2.x == 5'\n\
                     fields = { gap = 'time(s2) - time(s3)', sum = \"s2.x + s3.x + N\", far = \"n + LOOKUP\" }\n";
        if self.written_sources.ends_with(&[2, 3]) {
            let lookup = self.pick(&["0", "s3.x at (site = s2.peer, unit = s3.peer)"]);
            sinks += &self.fill(pairs, 2, 0).replace("LOOKUP", lookup);
        }
        let group = self.pick(&["", "site", "site = s2.peer"]);
        let others = format!(
            "[sinks.places]\ntopic = 'out'\nfields = {{ place = \"top(N, 2) by ({group})\", new = 'sent(n0)' }}\n\
             [sinks.severe]\ntopic = 'out'\nalert = \"B\"\nseverity = \"if(B, 'high', if(b, 'low', null))\"\n"
        );
        sinks + &self.fill(&others, 2, 1)
    }

    fn partition(&mut self, units: u32) -> Vec<Value> {
        let mut clock = 2.0;
        let mut record = |_| {
            clock += self.pick(&[0.0, 0.0, 0.0, 0.0, 0.25, 0.25, 0.5, 3.0]) * f64::from(self.random.u32(..units) < 3);
            json!({
                "t": clock - self.pick(&[0.0, 0.0, 1.5]),
                "source": self.pick(&[0, 1, 2, 2, 2, 3, 3]),
                "site": self.pick(&["0", "1"]),
                "unit": self.random.u32(..units).to_string(),
                "x": self.pick(&[Some(0), Some(1), Some(1), Some(2), Some(5), Some(-3), Some(9), None]),
                "on": self.pick(&[Some(true), Some(true), Some(false), None]),
                "peer": self.pick(&[Some("0"), Some("1"), Some("2"), Some("3"), None]),
            })
        };
        (0..20 * units).map(&mut record).collect()
    }
}

pub fn case(seed: u64) -> Case {
    let mut random = fastrand::Rng::with_seed(seed);
    let written_sources = (1..4).filter(|_| random.u8(..3) > 0).collect();
    let mut generator = Generator { random, columns: Vec::new(), record_source: None, written_sources };
    let sources: String = (0..4).map(|id| generator.source(id)).collect();
    let (nodes, sinks): (String, String) =
        (0..generator.random.usize(2..9)).map(|id| generator.node_and_sink(id)).unzip();
    let line =
        format!("line = {{ expr = \"{}\", model = 'linear', tolerance = 1.5 }}\n", generator.expression(2, true, 1));
    let mut inexact = |id| {
        let form = generator.pick(INEXACT);
        format!("[sinks.inexact{id}]\ntopic = 'out'\nfields = {{ v = \"{}\" }}\n", generator.fill(form, 2, 1))
    };
    let inexact: String = (0..3).map(&mut inexact).collect();
    let record_sinks = generator.record_sinks();
    // Some have enough rows for the engine to compute whole blocks.
    let units = if seed.is_multiple_of(8) { 40 } else { 3 };
    Case {
        topology: format!(
            "name = 'random'\nphase = '1s'\n{sources}[nodes]\n{nodes}{line}{sinks}{inexact}{record_sinks}"
        ),
        partitions: (0..generator.random.usize(1..4)).map(|_| generator.partition(units)).collect(),
    }
}
