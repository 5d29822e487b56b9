import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * The topics are partitioned by plant, so it needs no shuffle. The store gets no windows, but only what could rebuild
 * them: one entry for each plant and phase, with its machines' two values. That is in its favour.
 */
final class StreamsPlant extends ContextualProcessor<String, byte[], String, String> {
  private static final int PHASES_KEPT = 600;

  private static final class Site {
    final Map<String, Machine> machines = new LinkedHashMap<>();
    boolean isInMaintenance;
  }

  private final Map<String, Site> sites = new HashMap<>();
  private long openPhase;

  @Override
  public void process(Record<String, byte[]> raw) {
    String topic = context().recordMetadata().orElseThrow().topic();
    Plant.Reading reading = Plant.decode(topic, raw.key(), raw.timestamp(), raw.value());
    if (sites.isEmpty()) openPhase = reading.phase;
    for (; openPhase < reading.phase; openPhase++) sites.forEach(this::closePhase);
    Site site = sites.computeIfAbsent(reading.plant, plant -> new Site());
    if (reading.source == Plant.MAINTENANCE) {
      site.isInMaintenance = reading.value == 1;
    } else {
      Machine machine = site.machines.computeIfAbsent(reading.machine, name -> new Machine());
      machine.take(reading.source, openPhase, reading.value);
    }
  }

  private void closePhase(String plant, Site site) {
    Plant.settle(plant, openPhase, site.machines.entrySet(), site.isInMaintenance,
        (key, alert) -> context().forward(new Record<>(key, alert, openPhase * Job.PHASE_MILLIS)));
    double[] values = new double[2 * site.machines.size()];
    int end = 0;
    for (Machine machine : site.machines.values()) {
      values[end++] = machine.rms;
      values[end++] = machine.temp;
    }
    KeyValueStore<String, double[]> store = context().getStateStore(Streams.STORE);
    store.put(plant + "/" + openPhase % PHASES_KEPT, values);
  }
}
