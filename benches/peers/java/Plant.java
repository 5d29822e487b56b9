import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;

/** The plant topology. Peers key it by plant, so that its average needs no second shuffle. */
public final class Plant {
  static final List<String> TOPICS = List.of("vibration", "temperature", "maintenance");
  static final int VIBRATION = 0;
  static final int TEMPERATURE = 1;
  static final int MAINTENANCE = 2;

  /** Its fields are public for Flink's serializer. */
  public static final class Reading {
    public String plant;
    public String machine;
    public int source;
    public long phase;
    public double value;

    public Reading() {}
  }

  private Plant() {}

  static Reading decode(String topic, String key, long millis, byte[] payload) {
    Job.READ.increment();
    Reading reading = new Reading();
    reading.machine = key;
    reading.phase = millis / Job.PHASE_MILLIS;
    if (topic.endsWith(TOPICS.get(TEMPERATURE))) {
      Wire datum = new Wire(payload);
      reading.source = TEMPERATURE;
      reading.plant = datum.readString();
      datum.skipString();
      reading.value = datum.readDouble();
    } else {
      reading.source = topic.endsWith(TOPICS.get(VIBRATION)) ? VIBRATION : MAINTENANCE;
      decodeJson(payload, reading);
    }
    return reading;
  }

  private static void decodeJson(byte[] payload, Reading reading) {
    try (JsonParser json = Wire.JSON.createParser(payload)) {
      json.nextToken();
      for (String name; (name = json.nextFieldName()) != null; ) {
        json.nextToken();
        switch (name) {
          case "plant" -> reading.plant = json.getText();
          case "rms" -> reading.value = json.getDoubleValue();
          case "active" -> reading.value = json.getBooleanValue() ? 1 : 0;
          default -> {}
        }
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** Runs one phase, and gives `out` each record's key and payload. */
  static void settle(String plant, long phase, Iterable<Map.Entry<String, Machine>> machines, boolean isInMaintenance,
      BiConsumer<String, String> out) {
    double sum = 0;
    int count = 0;
    for (Map.Entry<String, Machine> entry : machines) {
      Machine machine = entry.getValue();
      machine.refresh(phase);
      if (!Double.isNaN(machine.temp)) {
        sum += machine.temp;
        count++;
      }
    }
    for (Map.Entry<String, Machine> entry : machines) {
      Machine machine = entry.getValue();
      if (machine.judge(sum / count, isInMaintenance)) {
        String members = "\"plant\":\"" + plant + "\",\"machine\":\"" + entry.getKey() + "\",\"temp\":" + machine.temp
            + ",\"rms\":" + machine.rms;
        out.accept(entry.getKey(), Wire.alert(phase, machine.isFiring, members));
      }
    }
  }
}
