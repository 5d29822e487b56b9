"""Writes and reads Protobuf with Confluent's own serializers. It works in a folder of its own."""

import importlib
import json
import sys
from importlib import resources
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import MessageToDict, ParseDict
from grpc_tools import protoc

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}

SITE = 'syntax = "proto3"; package places; message Site { string name = 1; }'
KEY = 'syntax = "proto3"; message Key { int64 id = 1; }'
FIRST = """
    syntax = "proto3";
    import "google/protobuf/timestamp.proto";
    import "site.proto";
    message Reading { google.protobuf.Timestamp t = 1; sint32 x = 2; places.Site site = 3; }
"""
# Other numbers and types, more fields, and a message that is neither the first nor outermost.
SECOND = """
    syntax = "proto3";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    import "site.proto";
    message Unused {}
    message Outer {
        message Skipped {}
        message Reading {
            map<string, string> tags = 1;
            google.protobuf.DoubleValue x = 5;
            oneof place { places.Site site = 6; string nowhere = 7; }
            google.protobuf.Timestamp t = 8;
        }
    }
"""


def compiled(name, text):
    Path(f"{name}.proto").write_text(text)
    built_in = resources.files("grpc_tools") / "_proto"
    assert protoc.main(["protoc", "-I.", f"-I{built_in}", "--python_out=.", f"{name}.proto"]) == 0
    importlib.invalidate_caches()
    return importlib.import_module(f"{name}_pb2")


def id_in_header(payload, context, schema_id):
    context.headers.append((f"__{context.field.value}_schema_id", schema_id.id_to_bytes()))
    return payload


def produce(brokers, url, topic):
    registry, producer = SchemaRegistryClient({"url": url}), Producer({"bootstrap.servers": brokers})
    compiled("site", SITE)
    key, first, second = compiled("key", KEY).Key, compiled("first", FIRST).Reading, compiled("second", SECOND)
    later = {"tags": {"a": "b"}, "site": {"name": "süd"}}
    for kind, conf, value in [
        (first, {}, {"t": "1970-01-01T00:00:01Z", "site": {"name": "north"}}),
        (second.Outer.Reading, {}, {**later, "t": "1970-01-01T00:00:02Z", "x": 1.25}),
        (second.Outer.Reading, {"schema.id.serializer": id_in_header}, {**later, "t": "1970-01-01T00:00:03Z"}),
    ]:
        headers, conf = [], {**conf, **BY_TOPIC}
        of_key, of_value = (
            SerializationContext(topic, side, headers) for side in (MessageField.KEY, MessageField.VALUE)
        )
        payload = ProtobufSerializer(kind, registry, conf)(ParseDict(value, kind()), of_value)
        producer.produce(topic, payload, ProtobufSerializer(key, registry, conf)(key(id=17), of_key), headers=headers)
    assert producer.flush(60) == 0


def consume(brokers, url, topic):
    """By classes that are compiled from what the registry has."""
    registry = SchemaRegistryClient({"url": url})
    readers = []
    for side, name in [(MessageField.KEY, "Key"), (MessageField.VALUE, "Value")]:
        text = registry.get_latest_version(f"{topic}-{side.value}").schema.schema_str
        kind = getattr(compiled(f"sink_{side.value}", text), name)
        readers.append((ProtobufDeserializer(kind, BY_TOPIC), SerializationContext(topic, side)))
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "reader", "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, 0, 0)])
    while (message := consumer.poll(60)).error() is None:
        parts = zip(readers, [message.key(), message.value()], strict=True)
        print(json.dumps([MessageToDict(read(part, context)) for (read, context), part in parts]))
    assert message.error().code() == KafkaError._PARTITION_EOF


sys.path.insert(0, ".")
{"produce": produce, "consume": consume}[sys.argv[1]](*sys.argv[2:])
