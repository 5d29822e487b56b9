//! Messages are written by prost's encoder, and read both by a plan and by a walk.

use super::Schema;
use crate::format::tests::Reader;
use prost::encoding as put;

const PROTO: &str = r#"
    syntax = "proto3";
    package shop.v1;
    import "google/protobuf/timestamp.proto";
    import "buf/validate/validate.proto";

    message Order {
        enum State { NEW = 0; PAID = 1; }
        message Line { string sku = 1; sint32 count = 2; }
        map<string, Line> by_name = 1;
        string id = 2 [(buf.validate.field).required = true];
        State state = 3;
        optional double discount = 4;
        Line first = 5;
        repeated Line lines = 6;
        repeated int32 sizes = 7;
        oneof payment { string card = 8; Line voucher = 9; }
        google.protobuf.Timestamp placed = 10;
        google.protobuf.Duration took = 11;
        google.protobuf.FloatValue weight = 12;
        uint64 serial = 13;
        bytes hash = 14;
        elsewhere.Thing thing = 15;
        message Refund { bool done = 1; }
    }
    message Other {}
"#;

fn nested(number: u32, fill: impl Fn(&mut Vec<u8>), out: &mut Vec<u8>) {
    let mut inner = Vec::new();
    fill(&mut inner);
    put::bytes::encode(number, &inner, out);
}

fn line(number: u32, sku: &str, count: i32, out: &mut Vec<u8>) {
    let fill = |out: &mut Vec<u8>| {
        put::string::encode(1, &sku.into(), out);
        put::sint32::encode(2, &count, out);
    };
    nested(number, fill, out);
}

fn order() -> Vec<u8> {
    let mut all = Vec::new();
    let out = &mut all;
    let entry = |out: &mut Vec<u8>| {
        put::string::encode(1, &"x.y".into(), out);
        line(2, "m", 5, out);
    };
    nested(1, entry, out);
    line(6, "a", -1, out);
    put::string::encode(2, &"o1".into(), out);
    put::int32::encode(3, &1, out);
    put::double::encode(4, &0.0, out);
    nested(5, |out| put::string::encode(1, &"f".into(), out), out);
    line(6, "b", 2, out);
    nested(5, |out| put::sint32::encode(2, &9, out), out);
    put::int32::encode_packed(7, &[3, -4], out);
    put::int32::encode(7, &5, out);
    line(9, "v", 1, out);
    put::string::encode(8, &"visa".into(), out);
    put::message::encode(10, &prost_types::Timestamp { seconds: 60, nanos: 500_000_000 }, out);
    put::message::encode(11, &prost_types::Duration { seconds: -1, nanos: -100_000_000 }, out);
    put::message::encode(12, &0.1_f32, out);
    put::uint64::encode(13, &u64::MAX, out);
    put::bytes::encode(14, &b"ff".to_vec(), out);
    put::fixed64::encode(99, &1, out);
    all
}

fn reader(more: &str, paths: &[&str]) -> Reader {
    let field = |(number, path): (usize, &&str)| format!("f{number:02} = {{ type = 'text', path = '{path}' }}");
    let fields = paths.iter().enumerate().map(field).collect::<Vec<_>>().join(", ");
    Reader::with_proto(
        &format!("format = 'protobuf'\nschema = 's'\nmessage = 'Order'\n{more}\nfields = {{ {fields} }}"),
        PROTO,
    )
}

const FLAT: [(&str, &str, &str); 12] = [
    ("id", "o1", ""),
    ("state", "PAID", "NEW"),
    ("discount", "0", "null"),
    ("first.sku", "f", "null"),
    ("first.count", "9", "null"),
    ("card", "visa", "null"),
    ("voucher.sku", "null", "null"),
    ("placed", "1970-01-01T00:01:00.5Z", "null"),
    ("took", "-1.1", "null"),
    ("weight", "0.1", "null"),
    ("serial", "18446744073709551615", "0"),
    ("hash", "6666", ""),
];

#[test]
fn each_kind_of_field_reads_as_what_it_means_and_one_left_out_as_zero_or_null() {
    for (path, value, absent) in FLAT {
        for (paths, rest) in [(&[path][..], ""), (&[path, "lines.9.sku"], " null")] {
            assert_eq!(reader("", paths).rows(order()), [format!("{value}{rest}")], "{paths:?}");
            assert_eq!(reader("", paths).rows([]), [format!("{absent}{rest}")], "{paths:?}");
        }
    }
}

#[test]
fn maps_and_repeated_fields_are_indexed_selected_and_unnested() {
    let paths = ["by_name.x.y.count", "lines.1.sku", "lines[sku=a].count", "sizes.1", "sizes.2", "placed.seconds"];
    assert_eq!(reader("", &paths).rows(order()), ["5 b -1 -4 5 60"]);
    assert_eq!(reader("unnest = 'lines'", &["id", "lines.sku"]).rows(order()), ["o1 a", "o1 b"]);
    assert_eq!(reader("", &["id"]).rows([&[0, 0, 0, 0, 9, 0][..], &order()].concat()), ["o1"]);
}

#[test]
fn what_does_not_fit_is_refused() {
    reader("", &["id"]).assert_refuses([0x10, 1], "another type than the schema says");
    reader("", &["id"]).assert_refuses(&order()[..5], "ends too early");
    reader("", &["id"]).assert_refuses([0, 0, 0, 0, 9, 2, 2], "another message than `message`");
    reader("", &["thing.x"]).assert_refuses([0x7a, 0], "neither the schema nor its imports define");
}

#[test]
fn messages_are_found_by_name_and_by_their_indexes() {
    let schema = Schema::parse(PROTO, &[]).unwrap();
    for (name, indexes) in [("shop.v1.Order", &[0][..]), ("Other", &[2, 2]), ("Order.Refund", &[4, 0, 2])] {
        assert_eq!(schema.take_indexes(&mut &*indexes).ok(), schema.find_message(Some(name)).ok());
    }
    assert!(schema.take_indexes(&mut &[2, 4][..]).is_err());
    assert!(schema.find_message(None).unwrap_err().contains("`shop.v1.Order`, `shop.v1.Other`"));
    assert!(Schema::parse("message A {\nint32 = 1;}", &[]).unwrap_err().starts_with("line 2"));
    assert!(Schema::parse(&"message A {".repeat(100_000), &[]).unwrap_err().contains("limit of 100"));
}

#[test]
fn no_schema_and_no_message_causes_a_panic_and_plans_agree_with_walks() {
    let paths: Vec<_> =
        FLAT.iter().map(|(path, ..)| *path).filter(|path| !["placed", "took", "weight"].contains(path)).collect();
    let readers = [reader("", &paths), reader("", &[&paths[..], &["none[a=b]"]].concat())];
    let rich = reader("unnest = 'lines'", &["by_name.x.y.count", "lines.sku", "sizes.1", "placed", "took", "weight"]);
    let mut agreed = 0;
    crate::fuzz::run(|random| {
        _ = Schema::parse(&String::from_utf8_lossy(&crate::fuzz::mutated(PROTO.as_bytes(), random)), &[]);
        let message = crate::fuzz::mutated(&order(), random);
        rich.rows(&message);
        let [planned, walked] = readers.each_ref().map(|reader| reader.rows(&message).remove(0));
        if !planned.starts_with("the ") {
            assert_eq!(format!("{planned} null"), walked);
            agreed += 1;
        }
    });
    assert!(agreed > 100);
}
