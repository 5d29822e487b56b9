import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/**
 * A key's state is one array: its row, each source's latest reading, and then a pair for each change that waits for
 * its phase to close. A reading that repeats the latest touches neither state nor timers.
 */
final class FlinkFanIn extends KeyedProcessFunction<String, Tuple3<String, Integer, Double>, Tuple2<String, String>> {
  private static final long serialVersionUID = 1;
  private static final int LATEST = FanIn.FIRING + 1;
  private static final int WAITING = LATEST + FanIn.WIDTH;

  record Decoder(boolean isAvro) implements KafkaRecordDeserializationSchema<Tuple3<String, Integer, Double>> {
    @Override
    public void deserialize(ConsumerRecord<byte[], byte[]> raw, Collector<Tuple3<String, Integer, Double>> out) {
      double value = FanIn.decode(raw.value(), isAvro);
      out.collect(new Tuple3<>(new String(raw.key(), UTF_8), FanIn.sourceOf(raw.topic()), value));
    }

    @Override
    public TypeInformation<Tuple3<String, Integer, Double>> getProducedType() {
      return Types.TUPLE(Types.STRING, Types.INT, Types.DOUBLE);
    }
  }

  private transient ValueState<double[]> rows;

  @Override
  public void open(OpenContext context) {
    rows = getRuntimeContext().getState(new ValueStateDescriptor<>("rows", double[].class));
  }

  @Override
  public void processElement(Tuple3<String, Integer, Double> reading, Context context,
      Collector<Tuple2<String, String>> out) throws Exception {
    double[] known = rows.value();
    if (known == null) known = FanIn.emptyRow(WAITING);
    int source = reading.f1;
    if (known[LATEST + source] == reading.f2) return;
    long phase = context.timestamp() / Job.PHASE_MILLIS;
    double[] grown = Arrays.copyOf(known, known.length + 2);
    grown[known.length] = phase * FanIn.WIDTH + source;
    grown[known.length + 1] = grown[LATEST + source] = reading.f2;
    rows.update(grown);
    context.timerService().registerEventTimeTimer(phase * Job.PHASE_MILLIS + Job.PHASE_MILLIS - 1);
  }

  @Override
  public void onTimer(long millis, OnTimerContext context, Collector<Tuple2<String, String>> out) throws Exception {
    double[] row = rows.value();
    long phase = millis / Job.PHASE_MILLIS;
    int end = WAITING;
    for (int pair = WAITING; pair < row.length; pair += 2) {
      long source = (long) row[pair] - phase * FanIn.WIDTH;
      if (source < FanIn.WIDTH) {
        row[(int) source] = row[pair + 1];
      } else {
        row[end++] = row[pair];
        row[end++] = row[pair + 1];
      }
    }
    String alert = FanIn.settle(context.getCurrentKey(), phase, row);
    if (alert != null) out.collect(new Tuple2<>(context.getCurrentKey(), alert));
    rows.update(Arrays.copyOf(row, end));
  }
}
