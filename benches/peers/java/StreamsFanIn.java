import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * Records come in order of time, so the first of a phase closes the last. Only then do changed rows go to the store.
 * That is in its favour, since a crash would lose the open phase.
 */
final class StreamsFanIn extends ContextualProcessor<String, byte[], String, String> {
  private final boolean isAvro;
  private final Map<String, double[]> rows = new HashMap<>();
  private final Map<String, double[]> touched = new HashMap<>();
  private long openPhase;

  StreamsFanIn(boolean isAvro) {
    this.isAvro = isAvro;
  }

  @Override
  public void process(Record<String, byte[]> raw) {
    long phase = raw.timestamp() / Job.PHASE_MILLIS;
    if (phase > openPhase) {
      closePhase();
      openPhase = phase;
    }
    double value = FanIn.decode(raw.value(), isAvro);
    int source = FanIn.sourceOf(context().recordMetadata().orElseThrow().topic());
    double[] row = rows.computeIfAbsent(raw.key(), key -> FanIn.emptyRow(FanIn.FIRING + 1));
    if (row[source] != value) {
      row[source] = value;
      touched.put(raw.key(), row);
    }
  }

  private void closePhase() {
    KeyValueStore<String, double[]> store = context().getStateStore(Streams.STORE);
    touched.forEach((key, row) -> {
      String alert = FanIn.settle(key, openPhase, row);
      if (alert != null) context().forward(new Record<>(key, alert, openPhase * Job.PHASE_MILLIS));
      store.put(key, row);
    });
    touched.clear();
  }
}
