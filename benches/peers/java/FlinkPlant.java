import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** One timer for each plant and phase. Heap state is changed in place. */
final class FlinkPlant extends KeyedProcessFunction<String, Plant.Reading, Tuple2<String, String>> {
  private static final long serialVersionUID = 1;

  record Decoder() implements KafkaRecordDeserializationSchema<Plant.Reading> {
    @Override
    public void deserialize(ConsumerRecord<byte[], byte[]> raw, Collector<Plant.Reading> out) {
      out.collect(Plant.decode(raw.topic(), new String(raw.key(), UTF_8), raw.timestamp(), raw.value()));
    }

    @Override
    public TypeInformation<Plant.Reading> getProducedType() {
      return Types.POJO(Plant.Reading.class);
    }
  }

  private transient MapState<String, Machine> machines;
  private transient MapState<Long, Pending> pending;
  private transient ValueState<Boolean> maintenance;

  @Override
  public void open(OpenContext context) {
    var runtime = getRuntimeContext();
    machines = runtime.getMapState(new MapStateDescriptor<>("machines", String.class, Machine.class));
    pending = runtime.getMapState(new MapStateDescriptor<>("pending", Long.class, Pending.class));
    maintenance = runtime.getState(new ValueStateDescriptor<>("maintenance", Boolean.class));
  }

  @Override
  public void processElement(Plant.Reading reading, Context context, Collector<Tuple2<String, String>> out)
      throws Exception {
    Pending readings = pending.get(reading.phase);
    if (readings == null) {
      pending.put(reading.phase, readings = new Pending());
      context.timerService().registerEventTimeTimer(reading.phase * Job.PHASE_MILLIS + Job.PHASE_MILLIS - 1);
    }
    readings.add(reading);
  }

  @Override
  public void onTimer(long millis, OnTimerContext context, Collector<Tuple2<String, String>> out) throws Exception {
    long phase = millis / Job.PHASE_MILLIS;
    Pending readings = pending.get(phase);
    pending.remove(phase);
    for (int index = 0; readings != null && index < readings.count; index++) {
      if (readings.sources[index] == Plant.MAINTENANCE) {
        maintenance.update(readings.values[index] == 1);
        continue;
      }
      Machine machine = machines.get(readings.machines[index]);
      if (machine == null) machines.put(readings.machines[index], machine = new Machine());
      machine.take(readings.sources[index], phase, readings.values[index]);
    }
    Plant.settle(context.getCurrentKey(), phase, machines.entries(), Boolean.TRUE.equals(maintenance.value()),
        (key, alert) -> out.collect(new Tuple2<>(key, alert)));
    context.timerService().registerEventTimeTimer(millis + Job.PHASE_MILLIS);
  }
}
