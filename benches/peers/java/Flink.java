import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.PipelineOptions;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Flink's DataStream API: a source, one keyed function and an exactly-once sink. */
final class Flink {
  private Flink() {}

  static void start(Job job) throws Exception {
    Configuration configuration = new Configuration();
    configuration.set(CheckpointingOptions.CHECKPOINTS_DIRECTORY, job.folder().toUri().toString());
    configuration.set(PipelineOptions.OBJECT_REUSE, true);
    configuration.set(PipelineOptions.GENERIC_TYPES, false);
    var flink = StreamExecutionEnvironment.createLocalEnvironment(job.threads(), configuration);
    flink.enableCheckpointing(job.commitMillis());
    // A phase's output waits for both of these.
    flink.getConfig().setAutoWatermarkInterval(Math.min(20, job.commitMillis() / 2));
    flink.setBufferTimeout(Math.min(100, job.commitMillis() / 2));

    DataStream<Tuple2<String, String>> alerts = switch (job.workload()) {
      case JSON, AVRO -> read(flink, job, new FlinkFanIn.Decoder(job.workload() == Job.Workload.AVRO), true)
          .keyBy(reading -> reading.f0, Types.STRING).process(new FlinkFanIn());
      case PLANT -> read(flink, job, new FlinkPlant.Decoder(), true)
          .keyBy(reading -> reading.plant, Types.STRING).process(new FlinkPlant());
      case FRAUD, ENRICHED -> read(flink, job, new FlinkFraud.Decoder(), false)
          .keyBy(payment -> payment.card, Types.STRING)
          .process(new FlinkFraud(job.workload() == Job.Workload.ENRICHED));
    };
    alerts.sinkTo(sink(job.brokers(), job.sink()));
    flink.executeAsync();
  }

  private static <T> DataStream<T> read(StreamExecutionEnvironment flink, Job job,
      KafkaRecordDeserializationSchema<T> decoder, boolean hasTimers) {
    KafkaSource<T> source = KafkaSource.<T>builder()
        .setBootstrapServers(job.brokers())
        .setTopics(job.topics())
        .setDeserializer(decoder)
        .setProperty("isolation.level", "read_committed")
        .setProperty("max.poll.records", "10000")
        .setProperty("receive.buffer.bytes", "-1")
        .setProperty("register.consumer.metrics", "false")
        .build();
    WatermarkStrategy<T> watermarks =
        hasTimers ? WatermarkStrategy.forMonotonousTimestamps() : WatermarkStrategy.noWatermarks();
    return flink.fromSource(source, watermarks, "sources");
  }

  private static KafkaSink<Tuple2<String, String>> sink(String brokers, String topic) {
    return KafkaSink.<Tuple2<String, String>>builder()
        .setBootstrapServers(brokers)
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(topic)
        .setProperty("transaction.timeout.ms", "120000")
        .setProperty("batch.size", Integer.toString(256 << 10))
        .setProperty("register.producer.metrics", "false")
        .setRecordSerializer((alert, context, millis) ->
            new ProducerRecord<>(topic, alert.f0.getBytes(UTF_8), alert.f1.getBytes(UTF_8)))
        .build();
  }
}
