"""Writes and reads records with Confluent's own serializers, and container files with fastavro."""

import json
import socket
import struct
import sys
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": name, "type": ty} for name, ty in fields.items()]}


def at(second):
    return datetime.fromtimestamp(second, UTC)


KEY = record("Key", id="long")
SITE = record("places.Site", name="string")
FIRST = record("Reading", t={"type": "long", "logicalType": "timestamp-millis"}, x="int", site=SITE)
# Other types, another order, more fields, and a reference.
SECOND = record(
    "Reading",
    tags={"type": "map", "values": {"type": "array", "items": "string"}},
    site="places.Site",
    x=["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
    batch={"type": "string", "logicalType": "uuid"},
    t={"type": "long", "logicalType": "timestamp-micros"},
)


def id_in_header(payload, context, schema_id):
    """For a registry without GUIDs, which are all that Confluent's own function puts in a header."""
    context.headers.append((f"__{context.field.value}_schema_id", schema_id.id_to_bytes()))
    return payload


def produce_with_guids(brokers, url, topic):
    produce(brokers, url, topic, header_schema_id_serializer)


def produce(brokers, url, topic, header_serializer=id_in_header):
    registry, producer = SchemaRegistryClient({"url": url}), Producer({"bootstrap.servers": brokers})
    registry.register_schema("sites:all", Schema(json.dumps(SITE)))
    second = Schema(json.dumps(SECOND), "AVRO", [SchemaReference("places.Site", "sites:all", 1)])
    later = {"tags": {"a": ["b"]}, "site": {"name": "süd"}, "batch": uuid.UUID(int=1)}
    in_header = {"schema.id.serializer": header_serializer}
    for schema, conf, value in [
        (json.dumps(FIRST), {}, {"t": at(1), "x": 7, "site": {"name": "north"}}),
        (second, {}, {**later, "t": at(2), "x": Decimal("-1.25")}),
        (second, in_header, {**later, "t": at(3), "x": None}),
    ]:
        headers, conf = [], {**conf, "subject.name.strategy.type": "TOPIC"}
        key = AvroSerializer(registry, json.dumps(KEY), conf=conf)(
            {"id": 17}, SerializationContext(topic, MessageField.KEY, headers)
        )
        payload = AvroSerializer(registry, schema, conf=conf)(
            value, SerializationContext(topic, MessageField.VALUE, headers)
        )
        producer.produce(topic, payload, key, headers=headers)
    assert producer.flush(60) == 0


def produce_json(brokers, url, topic):
    registry, producer = SchemaRegistryClient({"url": url}), Producer({"bootstrap.servers": brokers})
    context, conf = SerializationContext(topic, MessageField.VALUE), {"subject.name.strategy.type": "TOPIC"}
    schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Reading", "type": "object"})
    producer.produce(topic, JSONSerializer(schema, registry, conf=conf)({"t": 1, "x": 1}, context))
    # Apicurio takes only one type of schema under a subject.
    context = SerializationContext(f"{topic}-avro", MessageField.VALUE)
    producer.produce(topic, AvroSerializer(registry, json.dumps(KEY), conf=conf)({"id": 1}, context))
    assert producer.flush(60) == 0


def produce_bytes(brokers, url, topic):
    registry, producer = SchemaRegistryClient({"url": url}), Producer({"bootstrap.servers": brokers})
    write = AvroSerializer(registry, '"bytes"', conf={"subject.name.strategy.type": "TOPIC"})
    key = write(b"door", SerializationContext(topic, MessageField.KEY))
    producer.produce(topic, write(b"open", SerializationContext(topic, MessageField.VALUE)), key)
    assert producer.flush(60) == 0


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def produce_odd_header(broker, topic):
    """Sends a bare Produce request, since clients take only text for the name of a header."""
    value = json.dumps({"time": 0, "group": "odd", "status": "firing"}, separators=(",", ":")).encode()
    # Every length here is under 64, so its varint is one byte of twice that.
    body = bytes([0, 0, 0, 1, 2 * len(value)]) + value + bytes([2, 2, 0xFF, 0])
    now = int(datetime.now(UTC).timestamp() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + bytes([2 * len(body)]) + body
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    header = struct.pack(">hhih", 0, 7, 1, -1)
    request = header + struct.pack(">hhiih", -1, -1, 30000, 1, len(topic)) + topic.encode()
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = broker.rsplit(":", 1)
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        answer = connection.makefile("rb").read(24 + len(topic))
    assert answer[-2:] == bytes(2), answer


def consume(brokers, url, topic):
    read = AvroDeserializer(SchemaRegistryClient({"url": url}), conf={"subject.name.strategy.type": "TOPIC"})
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "reader", "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, 0, 0)])
    while (message := consumer.poll(60)).error() is None:
        key = read(message.key(), SerializationContext(topic, MessageField.KEY))
        value = read(message.value(), SerializationContext(topic, MessageField.VALUE))
        print(json.dumps([key, value], default=str))
    assert message.error().code() == KafkaError._PARTITION_EOF


def containers(*codecs):
    for codec in codecs:
        with open(f"{codec}.avro", "wb") as file:
            readings = ({"t": at(n), "x": n, "site": {"name": "north"}} for n in range(3000))
            fastavro.writer(file, FIRST, readings, codec, sync_interval=1000)


functions = (produce, produce_with_guids, produce_json, produce_bytes, produce_odd_header, consume, containers)
commands = {command.__name__: command for command in functions}
commands[sys.argv[1]](*sys.argv[2:])
