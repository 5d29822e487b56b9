import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams, exactly once: with the Processor API, or with the DSL's table joins. */
final class Streams {
  static final String STORE = "state";
  private static final Serde<String> STRING = Serdes.String();
  private static final Consumed<String, byte[]> RAW = Consumed.with(STRING, Serdes.ByteArray());
  private static final Serde<double[]> DOUBLES =
      Serdes.serdeFrom((topic, values) -> pack(values), (topic, bytes) -> unpack(bytes));

  private Streams() {}

  private static byte[] pack(double[] values) {
    if (values == null) return null;
    byte[] bytes = new byte[values.length * Double.BYTES];
    ByteBuffer.wrap(bytes).asDoubleBuffer().put(values);
    return bytes;
  }

  private static double[] unpack(byte[] bytes) {
    if (bytes == null) return null;
    double[] values = new double[bytes.length / Double.BYTES];
    ByteBuffer.wrap(bytes).asDoubleBuffer().get(values);
    return values;
  }

  private static <V> StreamsBuilder builder(Serde<V> values) {
    var store = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore(STORE), STRING, values);
    return new StreamsBuilder().addStateStore(store);
  }

  static void startProcessor(Job job) {
    Job.Workload workload = job.workload();
    StreamsBuilder builder = switch (workload) {
      case JSON, AVRO, PLANT -> builder(DOUBLES);
      case FRAUD, ENRICHED -> builder(Serdes.ByteArray());
    };
    KStream<String, byte[]> input = builder.stream(job.topics(), RAW);
    start(job, builder, switch (workload) {
      case JSON, AVRO -> input.process(() -> new StreamsFanIn(workload == Job.Workload.AVRO), STORE);
      case PLANT -> input.process(StreamsPlant::new, STORE);
      case FRAUD, ENRICHED -> input.process(() -> new StreamsFraud(workload == Job.Workload.ENRICHED), STORE);
    });
  }

  /** Fan-in as most would write it, in the default stores. It has no phases, so its output differs. */
  static void startJoins(Job job) {
    StreamsBuilder builder = builder(DOUBLES);
    KTable<String, double[]> readings = job.topics().stream()
        .map(topic -> builder.stream(topic, RAW)
            .mapValues(payload -> new double[] {FanIn.decode(payload, job.workload() == Job.Workload.AVRO)})
            .toTable(Materialized.with(STRING, DOUBLES)))
        .reduce((left, right) -> left.join(right, Streams::append))
        .orElseThrow();
    start(job, builder, readings.toStream().process(Transitions::new, STORE));
  }

  private static double[] append(double[] values, double[] one) {
    double[] longer = Arrays.copyOf(values, values.length + 1);
    longer[values.length] = one[0];
    return longer;
  }

  private static final class Transitions extends ContextualProcessor<String, double[], String, String> {
    @Override
    public void process(Record<String, double[]> joined) {
      KeyValueStore<String, double[]> firing = context().getStateStore(STORE);
      boolean wasFiring = firing.get(joined.key()) != null;
      long phase = joined.timestamp() / Job.PHASE_MILLIS;
      String alert = FanIn.transition(joined.key(), phase, FanIn.score(joined.value()), wasFiring);
      if (alert == null) return;
      firing.put(joined.key(), wasFiring ? null : new double[0]);
      context().forward(joined.withValue(alert));
    }
  }

  private static void start(Job job, StreamsBuilder builder, KStream<String, String> alerts) {
    alerts.to(job.sink(), Produced.with(STRING, STRING));
    Properties properties = new Properties();
    properties.put("application.id", job.sink());
    properties.put("bootstrap.servers", job.brokers());
    properties.put("processing.guarantee", "exactly_once_v2");
    properties.put("commit.interval.ms", job.commitMillis());
    properties.put("poll.ms", Math.min(100, job.commitMillis() / 2));
    properties.put("num.stream.threads", job.threads());
    properties.put("state.dir", job.folder().toString());
    properties.put("statestore.cache.max.bytes", 256L << 20);
    properties.put("receive.buffer.bytes", -1);
    properties.put("batch.size", 256 << 10);
    properties.put("transaction.timeout.ms", 120_000);
    // Otherwise a partition that is a moment behind the others would have its records taken out of order.
    properties.put("max.task.idle.ms", 5000);
    new KafkaStreams(builder.build(), properties).start();
  }
}
