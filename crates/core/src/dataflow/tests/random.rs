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
];
#[rustfmt::skip]
const BOOLS: &[&str] = &[
    "(N > n)", "(N == n)", "(B and b)", "(b or B)", "(not B)", "is_null(N)", "changed(N)", "rose(B)", "fell(B)",
    "held(B, W)", "within(B, W)", "followed_by(B, b, W)", "not_followed_by(B, b, W)", "latch(B, b)", "silent(S, W)",
    "arrived(S)", "(B or every(W))",
];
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
            2 if level == 1 && is_number => format!("sum({}) by (site = s2.peer)", self.expression(2, true, deeper)),
            2 if level == 2 => format!("({}) at (site, unit = s2.peer)", self.expression(2, is_number, deeper)),
            _ => {
                let form = self.pick(if is_number { NUMBERS } else { BOOLS });
                self.fill(form, level, deeper)
            }
        }
    }

    fn fill(&mut self, form: &str, level: usize, depth: u32) -> String {
        let mut word = |word: &str| match word {
            "N" | "B" => self.expression(level, word == "N", depth),
            "n" | "b" => {
                let level = self.random.usize(..=level);
                self.expression(level, word == "n", depth)
            }
            "S" if level == 2 => self.pick(&["s2", "s3"]).into(),
            "S" => format!("s{level}"),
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
        let optional = ["stale_after = '3s'\n", "forget_after = '4s'\n", "delete_when = 'x == 9'\n"]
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
    let mut generator = Generator { random: fastrand::Rng::with_seed(seed), columns: Vec::new() };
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
    // Some have enough rows for the engine to compute whole blocks.
    let units = if seed.is_multiple_of(8) { 40 } else { 3 };
    Case {
        topology: format!("name = 'random'\nphase = '1s'\n{sources}[nodes]\n{nodes}{line}{sinks}{inexact}"),
        partitions: (0..generator.random.usize(1..4)).map(|_| generator.partition(units)).collect(),
    }
}
