//! Records of each shape that topics have, read by a source's settings.

use super::schemas::{Schema, Schemas};
use super::{Circumstances, DecodeStatus, Decoded, Decoder, Encoding, OwnedRecord, OwnedRecords, Presence, protobuf};
use crate::data::{Nanos, Offset, key};
use crate::lang::topology::Topology;
use serde_json::json;
use std::sync::Arc;

pub struct Reader(pub Decoder);

pub fn record(key: Option<&[u8]>, payload: &[u8]) -> OwnedRecord {
    let (key, payload) = (key.map(Into::into), Some(payload.into()));
    OwnedRecord { offset: Offset(7), timestamp: Some(1500), key, payload, ..OwnedRecord::default() }
}

impl Reader {
    pub fn new(settings: &str) -> Self {
        Self::with_proto(settings, "")
    }

    pub fn with_proto(settings: &str, proto: &str) -> Self {
        let key = if settings.contains("key =") { "" } else { "key = []" };
        let sink = "[sinks.out]\ntopic = 'out'\nalert = 'arrived(s)'";
        let topology =
            Topology::valid(&format!("name = 't'\nphase = '1s'\n{sink}\n[sources.s]\ntopic = 'in'\n{key}\n{settings}"));
        let source = &topology.sources[0];
        let files = source.schema.iter().chain(&source.key_schema).map(|file| {
            let schema = protobuf::Schema::parse(proto, &[]).unwrap();
            let message = schema.find_message(file.message.as_deref()).unwrap();
            (file.clone(), Schema::Protobuf(schema.into(), message))
        });
        Self(Decoder::new(0, source, "in", &Arc::new(Schemas::new(files.collect(), false))))
    }

    fn decode(&self, records: Vec<OwnedRecord>) -> (OwnedRecords, Decoded) {
        let records = OwnedRecords { records, encoding: Encoding::Declared };
        let decoded = self.0.decode(&records, Circumstances::new(3, Nanos::MAX));
        (records, decoded)
    }

    /// Each row's key values and then its fields by name, or why it is turned away. A record must read the same however
    /// many like it have come before, though later ones take other ways.
    pub fn rows_of(&self, record: OwnedRecord) -> Vec<String> {
        let copies = if record.payload.as_ref().is_some_and(|payload| payload.len() < 2000) { 70 } else { 1 };
        let (records, Decoded { batch, statuses, .. }) = self.decode(vec![record; copies]);
        let row = |row: usize| match statuses[row] {
            DecodeStatus::Taken if batch.deletes[row] => "deleted".into(),
            DecodeStatus::Taken => {
                let key = key::values(batch.key(row)).filter(|value| !value.is_empty()).map(String::from);
                key.chain(batch.fields.iter().map(|field| field.value(row).to_string())).collect::<Vec<_>>().join(" ")
            }
            DecodeStatus::Malformed(_) => {
                self.0.explain(&records, (0, batch.element(row) as usize), statuses[row]).with_value
            }
            other => format!("{other:?}"),
        };
        let each = batch.len() / copies;
        let [first, last] = [0, batch.len() - each].map(|start| (start..start + each).map(row).collect::<Vec<_>>());
        assert_eq!(first, last);
        first
    }

    pub fn rows(&self, payload: impl AsRef<[u8]>) -> Vec<String> {
        self.rows_of(record(None, payload.as_ref()))
    }

    #[track_caller]
    pub fn assert_refuses(&self, payload: impl AsRef<[u8]>, phrase: &str) {
        let rows = self.rows(payload);
        assert!(rows.len() == 1 && rows[0].contains(phrase), "{rows:?}");
    }
}

fn texts(paths: &[&str]) -> String {
    let field = |(number, path): (usize, &&str)| format!("f{number} = {{ type = 'text', path = '{path}' }}");
    format!("fields = {{ {} }}", paths.iter().enumerate().map(field).collect::<Vec<_>>().join(", "))
}

#[test]
fn each_innermost_element_is_a_record_with_what_is_around_it() {
    let reader = Reader::new(&format!("unnest = 'a.b'\n{}", texts(&["top", "a.n", "a.b.x"])));
    let payload = json!({"a": [{"b": [{"x": 1}, {}], "n": "p"}, {"n": "q"}, {"b": []}, {"b": {"x": 3}}], "top": 0});
    assert_eq!(reader.rows(payload.to_string()), ["0 p 1", "0 p null", "0 null 3"]);
    assert_eq!(reader.rows(r#"{"a": null}"#), [""; 0]);
    assert_eq!(reader.rows(r#"[{"a": {"b": "[{\"x\": 4}]"}}]"#), ["null null 4"]);
    let pairs = Reader::new(&format!("unnest = 'v'\n{}", texts(&["v.0", "v.1"])));
    assert_eq!(pairs.rows(r#"{"v": [[1, "a"], [2, "b"]]}"#), ["1 a", "2 b"]);
}

#[test]
fn a_payload_that_is_an_array_is_opened_unless_a_path_indexes_it() {
    assert_eq!(Reader::new(&texts(&["x"])).rows(r#"[{"x": 1}, [{"x": 2}], {}]"#), ["1", "2", "null"]);
    assert_eq!(Reader::new(&texts(&["1.x"])).rows(r#"[{"x": 1}, {"x": 2}]"#), ["2"]);
    assert_eq!(Reader::new("").rows("[1, 2]").len(), 2);
    let whole = Reader::new(&texts(&["$value"]));
    assert_eq!(whole.rows("[1, \"a\"]"), ["1", "a"]);
    assert_eq!(whole.rows("[INFO] up\n"), ["[INFO] up"]);
}

#[test]
fn elements_beyond_the_limits_are_refused() {
    let reader = Reader::new(&format!("unnest = 'a'\n{}", texts(&["shared"])));
    let payload =
        |elements: usize, shared: usize| json!({"a": vec![0; elements], "shared": "x".repeat(shared)}).to_string();
    assert_eq!(reader.rows(payload(super::MAX_ELEMENTS, 1)).len(), super::MAX_ELEMENTS);
    reader.assert_refuses(payload(super::MAX_ELEMENTS + 1, 1), "limit of 100,000");
    reader.assert_refuses(payload(1000, 1 << 20), "limit of 256 MiB");
}

#[test]
fn a_selector_finds_the_first_element_and_yields_to_a_member_of_that_name() {
    let reader = Reader::new(&texts(&["a[k=x.y].v", "a[n.m=2].v"]));
    let elements = r#"[{"k": "z"}, {"k": "x.y", "v": 1}, {"k": "x.y", "v": 2, "n": {"m": 2}}]"#;
    assert_eq!(reader.rows(format!(r#"{{"a": {elements}}}"#)), ["1 2"]);
    assert_eq!(reader.rows(format!(r#"{{"a[k=x.y]": {{"v": 9}}, "a": {elements}}}"#)), ["9 2"]);
}

#[test]
fn a_path_goes_on_into_json_in_text_whatever_came_before() {
    let reader = Reader::new(&texts(&["log.level"]));
    let payloads = [r#"{"log": null}"#; 70].into_iter().chain([r#"{"log": "{\"level\": 3}"}"#, r#"{"log": "plain"}"#]);
    let (_, decoded) = reader.decode(payloads.map(|payload| record(None, payload.as_bytes())).collect());
    assert_eq!([70, 71].map(|row| decoded.batch.fields[0].value(row).to_string()), ["3", "null"]);
    assert_eq!(reader.rows(json!(json!({"log": json!({"level": 4}).to_string()}).to_string()).to_string()), ["4"]);
}

#[test]
fn the_first_path_with_a_value_holds_and_a_record_knows_where_it_is() {
    let reader = Reader::new("key = { id = ['after.id', 'before.id', '$key'] }");
    assert_eq!(reader.rows(r#"{"after": null, "before": {"id": 1}}"#), ["1"]);
    assert_eq!(reader.rows_of(record(Some(b"k"), b"{}")), ["k"]);
    let place = Reader::new(&texts(&["$topic", "$partition", "$offset", "$timestamp"]));
    assert_eq!(place.rows("{}"), ["in 3 7 1970-01-01T00:00:01.5Z"]);
}

#[test]
fn a_member_that_is_not_read_costs_nothing_whatever_it_holds() {
    let reader = Reader::new(&texts(&["x"]));
    for text in [&b"\\ud83d"[..], b"\\udc00\\ud83d", b"\xff\xfe", b"a\tb\n", b"\\x \\\" \\u12"] {
        assert_eq!(reader.rows([b"{\"other\": \"", text, b"\", \"x\": 1}"].concat()), ["1"]);
    }
    assert_eq!(reader.rows(r#"{"x": "\ud83d\ude00\ud83d\\ud83d"}"#), ["😀\u{fffd}\\ud83d"]);
    reader.assert_refuses(b"{\"x\": \"\xff\"}", "not valid UTF-8");
}

#[test]
fn an_envelopes_types_are_honoured_wherever_the_paths_begin() {
    let typed = |field: &str, name: &str| json!({"field": field, "name": name, "parameters": {"scale": "2"}});
    let columns = [
        typed("a", "org.apache.kafka.connect.data.Decimal"),
        typed("b", "io.debezium.data.VariableScaleDecimal"),
        typed("c", "io.debezium.time.Date"),
        typed("d", "io.debezium.time.MicroTimestamp"),
        typed("e", "org.apache.kafka.connect.data.Timestamp"),
        typed("f", "org.apache.kafka.connect.data.Time"),
    ];
    let rows = json!({"field": "rows", "type": "array", "items": {"type": "struct", "fields": columns}});
    let row = json!({"a": "B88=", "b": {"scale": 1, "value": "/w=="}, "c": 1, "d": 1_000_000, "e": 1000, "f": 1500});
    let envelope = json!({"schema": {"type": "struct", "fields": [rows]}, "payload": {"rows": [row]}});
    for (start, unnest) in [("rows.0", ""), ("payload.rows.0", ""), ("rows", "unnest = 'rows'")] {
        let field = |name| {
            format!("{name} = {{ path = '{start}.{name}', type = '{}' }}", if name < "c" { "number" } else { "time" })
        };
        let fields = ["a", "b", "c", "d", "e", "f"].map(field).join(", ");
        let reader = Reader::new(&format!("{unnest}\ntimezone = 'Europe/Oslo'\nfields = {{ {fields} }}"));
        assert_eq!(reader.rows(envelope.to_string()), ["19.99 -0.1 82800 -3599 1 1.5"], "{start}");
        assert_eq!(reader.rows(r#"{"schema":null,"payload":null}"#), ["deleted"]);
    }
    let plain = Reader::new(&texts(&["x"]));
    let payloads = [r#"{"schema":null,"payload":{"x":1}}"#, r#"{"schema":null,"payload":{"x":2},"x":3}"#];
    let (_, decoded) = plain.decode(payloads.map(|payload| record(None, payload.as_bytes())).into());
    assert_eq!([0, 1].map(|row| decoded.batch.fields[0].value(row).to_string()), ["1", "3"]);
}

#[test]
fn a_key_is_the_same_however_it_is_wrapped() {
    let key = |format: &str, bytes: &[u8]| {
        Reader::new(&format!("key_format = '{format}'\nkey = {{ id = '$key' }}"))
            .rows_of(record(Some(bytes), b"{}"))
            .remove(0)
    };
    let envelope = br#"{"schema":{"type":"int64","optional":false},"payload":17}"#;
    for bytes in [&b"17"[..], b"\"17\"", envelope, b"\0\0\0\0\x05\"17\"", b"\0\0\0\0\x0517"] {
        assert_eq!(key("text", bytes), "17");
    }
    assert_eq!([key("long", &(-17_i64).to_be_bytes()), key("int", &(-17_i32).to_be_bytes())], ["-17", "-17"]);
    assert_eq!(key("uuid", b"0A1B2C3D-0000-4000-8000-00000000000F"), "0a1b2c3d-0000-4000-8000-00000000000f");
    assert_eq!([key("text", b"\"half"), key("text", b"{\"a\":1}")], ["\"half", "{\"a\":1}"]);
    for (format, bytes) in
        [("text", &0x31_3233_i64.to_be_bytes()[..]), ("text", b"\xff"), ("long", b"17"), ("uuid", b"17")]
    {
        assert!(key(format, bytes).contains("`key_format"), "{}", key(format, bytes));
    }
}

#[test]
fn each_line_is_a_record_and_a_bad_one_costs_no_other() {
    let influx = Reader::new(&format!("format = 'influx'\n{}", texts(&["name", "tags.a b", "fields.x", "timestamp"])));
    let rows =
        influx.rows("# note\ncpu,a\\ b=c\\,d x=1.5 7\r\ncpu x\n\nm\\ n x=\"q \\\"r\\\"\"\nbig x=18446744073709551615u");
    assert_eq!(
        [&rows[0], &rows[2], &rows[3]],
        ["cpu c,d 1.5 7", "m n null q \"r\" null", "big null 18446744073709551615 null"]
    );
    assert!(rows[1].contains("not line protocol"), "{rows:?}");
    assert_eq!(influx.rows("m x=\"a\nm x=9\nb\" 2"), ["m null a\nm x=9\nb 2"]);
    assert_eq!(influx.rows("m x=\"open\nm x=9")[1], "m null 9 null");

    let csv = Reader::new("format = 'csv'\ncolumns = ['x', 'id']\nkey = ['id']\nfields = { x = 'number' }");
    let rows = csv.rows("x,id\r\n4,\"a, \"\"b\"\"\"\n\nNA, c \n1,2,3\n5,d");
    assert_eq!([&rows[0], &rows[1], &rows[3]], ["a, \"b\" 4", "c null", "d 5"]);
    assert!(rows[2].contains("`columns`"), "{rows:?}");
    csv.assert_refuses("1,\"a\n2,b\n", "never closed");
}

#[test]
fn a_time_field_takes_its_own_format_or_else_the_sources_where_that_fits() {
    let fields = "fields = { a = 'time', b = 'time', c = { type = 'time', time_format = 'ms' }, d = 'time' }";
    let reader = Reader::new(&format!("time_format = '%d/%m/%Y'\n{fields}"));
    assert_eq!(
        reader.rows(r#"{"a": "02/01/1970", "b": "1970-01-03", "c": 1500, "d": [1970, 1, 1, 0, 1]}"#),
        ["86400 172800 1.5 60"]
    );
}

#[test]
fn the_last_day_of_9999_and_infinity_are_times() {
    let reader = Reader::new("fields = { a = { path = 'x', type = 'time' }, b = { path = 'x', type = 'text' } }");
    for (name, count, read) in [
        ("Date", 2_932_896, "253402214400 9999-12-31"),
        ("MicroTimestamp", 253_402_300_799_000_000, "253402300799 9999-12-31T23:59:59"),
        ("Timestamp", 9_223_372_036_825_200_000_i64, "9223372036825200 infinity"),
    ] {
        let schema = json!({"fields": [{"field": "x", "name": format!("io.debezium.time.{name}")}]});
        assert_eq!(reader.rows(json!({"schema": schema, "payload": {"x": count}}).to_string()), [read]);
    }
    assert_eq!(reader.rows(r#"{"x": "9999-12-31T23:59:59Z"}"#), ["253402300799 9999-12-31T23:59:59Z"]);
    let in_millis = Reader::new("time_format = 'ms'\nfields = { a = 'time', b = 'time' }");
    assert_eq!(in_millis.rows(r#"{"a": 1000, "b": 1750000000000000}"#), ["1 1750000000"]);
}

#[test]
fn a_value_that_may_be_invalid_is_null_and_counted() {
    let reader = Reader::new("fields = { x = { invalid = 'null' }, y = { scale = 1 } }");
    let (_, decoded) = reader.decode(
        [r#"{"x": "many", "y": "Dw=="}"#, r#"{"x": 1, "y": 2}"#].map(|json| record(None, json.as_bytes())).into(),
    );
    assert_eq!((decoded.invalid, decoded.statuses), (vec![(0, 0)], vec![DecodeStatus::Taken; 2]));
    assert_eq!(reader.rows(r#"{"x": [], "y": "Dw=="}"#), ["null 1.5"]);
    assert_eq!(reader.rows(r#"{"y": {"scale": 3, "value": "Dw=="}}"#), ["null 0.015"]);
    reader.assert_refuses("{", "not JSON");
}

#[test]
fn a_cause_names_the_setting_that_would_read_the_record() {
    let reader = Reader::new("key = { id = 'a.id' }\nfields = { x = 'number' }");
    for (payload, setting) in [
        (&br#"{"a": [{"id": 1}]}"#[..], "`unnest = \"a\"`"),
        (br#"{"a": null}"#, "list both paths"),
        (br#"{"a": {"id": 1}, "x": "B88="}"#, "`scale`"),
        (br#"{"a": {"id": 1}, "x": "1, 2"}"#, "`invalid = \"null\"`"),
        (b"cpu,host=a x=1 7", "`format = \"influx\"`"),
        (b"1,2", "`format = \"csv\"`"),
        (b"\0\0\0\0\x01\0\x08\x01", "`format = \"protobuf\"`"),
        (b"\x08\x01\x12\x01a", "`format = \"protobuf\"`, `schema`"),
    ] {
        reader.assert_refuses(payload, setting);
    }
}

#[test]
fn spelling_is_blamed_only_where_it_can_be_the_cause() {
    let advice = |path: &str, payload: &str| {
        let reader = Reader::new(&texts(&[path]));
        match reader.0.absence(&reader.decode(vec![record(None, payload.as_bytes())]).0, 0) {
            Presence::Absent(advice) => advice,
            other => format!("{other:?}"),
        }
    };
    assert!(advice("a.b", r#"{"a": {"c": 1}}"#).contains("spelling"));
    for (path, payload, phrase) in [
        ("a.b", "not JSON", "Unknown"),
        ("a.b", r#"{"a": [{"b": 1}]}"#, "unnest"),
        ("a.b", r#"{"a": null}"#, "is null"),
        ("$key.id", "{}", "no Kafka key"),
    ] {
        assert!(advice(path, payload).contains(phrase) && !advice(path, payload).contains("spelling"));
    }
}

#[test]
fn no_payload_and_no_key_causes_a_panic() {
    let paths = texts(&["a.b.x", "a[k=v].n", "text.inner.0", "name", "tags.t", "$key", "$key.id"]);
    let envelope = r#"{"schema":{"fields":[{"field":"name","name":"io.debezium.time.Date"}]},"payload":{"name":1}}"#;
    let cases = [
        ("unnest = 'a.b'", r#"{"a":[{"k":"v","n":1,"b":[{"x":"\ud83d"}]}],"text":"{\"inner\":[1]}"}"#),
        ("time = 'name'", envelope),
        ("format = 'influx'", "m,t=a\\ b x=1i,y=\"z\" 7\nm x=true"),
        ("format = 'csv'\ncolumns = ['name', 'text']", "a,\"{\"\"inner\"\":[2]}\"\r\nb,c"),
    ];
    for (settings, payload) in cases {
        let reader = Reader::new(&format!("{settings}\n{paths}"));
        let mut taken = 0;
        crate::fuzz::run(|random| {
            let key = crate::fuzz::mutated(envelope.as_bytes(), random);
            let key = Some(&key[..]).filter(|_| random.bool());
            let (records, decoded) =
                reader.decode(vec![record(key, &crate::fuzz::mutated(payload.as_bytes(), random))]);
            for (row, &status) in decoded.statuses.iter().enumerate().take(3) {
                taken += usize::from(status == DecodeStatus::Taken);
                assert!(
                    !matches!(status, DecodeStatus::Malformed(_))
                        || !reader.0.explain(&records, (0, row), status).with_value.is_empty()
                );
            }
        });
        assert!(taken > 100, "{settings}");
    }
}
