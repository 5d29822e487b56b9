import java.math.BigDecimal;
import java.util.Date;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.IntegerSerializer;
import org.apache.kafka.common.serialization.LongSerializer;
import org.apache.kafka.common.serialization.UUIDSerializer;
import org.apache.kafka.connect.data.Decimal;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.data.Time;
import org.apache.kafka.connect.data.Timestamp;
import org.apache.kafka.connect.json.JsonConverter;

/** Sends records as Kafka's own converter and serializers write them. The arguments are the brokers and the topics' prefix. */
final class Produce {
    private static final Schema BILL = SchemaBuilder.struct()
            .field("total", Decimal.schema(2))
            .field("due", org.apache.kafka.connect.data.Date.SCHEMA)
            .field("opens", Time.SCHEMA)
            .field("t", Timestamp.SCHEMA)
            .build();

    private Produce() {}

    private static JsonConverter converter(boolean hasSchemas) {
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", hasSchemas), false);
        return converter;
    }

    public static void main(String[] arguments) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0]);
        try (JsonConverter enveloped = converter(true);
                JsonConverter bare = converter(false);
                LongSerializer longs = new LongSerializer();
                IntegerSerializer integers = new IntegerSerializer();
                UUIDSerializer uuids = new UUIDSerializer();
                var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            Struct bill = new Struct(BILL)
                    .put("total", new BigDecimal("30.30"))
                    .put("due", new Date(2 * 86_400_000L))
                    .put("opens", new Date(3_600_000L))
                    .put("t", new Date(1000L));
            byte[] value = enveloped.fromConnectData("", BILL, bill);
            Map<String, byte[]> keys = Map.of(
                    "enveloped", enveloped.fromConnectData("", Schema.INT64_SCHEMA, 17L),
                    "quoted", bare.fromConnectData("", Schema.STRING_SCHEMA, "17"),
                    "long", longs.serialize("", 17L),
                    "int", integers.serialize("", 17),
                    "uuid", uuids.serialize("", new UUID(0, 17)));
            for (var key : keys.entrySet()) {
                producer.send(new ProducerRecord<>(arguments[1] + key.getKey(), key.getValue(), value)).get();
            }
            byte[] nothing = enveloped.fromConnectData("", Schema.OPTIONAL_STRING_SCHEMA, null);
            producer.send(new ProducerRecord<>(arguments[1] + "gone", keys.get("quoted"), value)).get();
            producer.send(new ProducerRecord<>(arguments[1] + "gone", keys.get("enveloped"), nothing)).get();
        }
    }
}
