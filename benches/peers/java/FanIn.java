import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.List;

/** The fan-in topology. A key's row starts with its five readings, and then 1 if it is firing. */
final class FanIn {
  static final List<String> TOPICS = List.of("s0", "s1", "s2", "s3", "s4");
  static final int WIDTH = 5;
  static final int FIRING = WIDTH;
  private static final double THRESHOLD = 200;

  private FanIn() {}

  static double[] emptyRow(int length) {
    double[] row = new double[length];
    Arrays.fill(row, Double.NaN);
    return row;
  }

  static int sourceOf(String topic) {
    return topic.charAt(topic.length() - 1) - '0';
  }

  static double decode(byte[] payload, boolean isAvro) {
    Job.READ.increment();
    return isAvro ? decodeAvro(new Wire(payload)) : decodeJson(payload);
  }

  private static double decodeAvro(Wire datum) {
    datum.skipString();
    datum.readLong();
    datum.skipString();
    datum.skipString();
    datum.readLong();
    datum.skip(1);
    return datum.readDouble();
  }

  private static double decodeJson(byte[] payload) {
    try (JsonParser json = Wire.JSON.createParser(payload)) {
      json.nextToken();
      for (String name; (name = json.nextFieldName()) != null; ) {
        json.nextToken();
        if (name.equals("value")) return json.getDoubleValue();
      }
      return Double.NaN;
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static double node(int shift, int index, double a, double b, double c, double d, double e) {
    int w = shift + index;
    double sum = (w % 5 + 1) * a + ((w + 1) % 5 + 1) * b + ((w + 2) % 5 + 1) * c + ((w + 3) % 5 + 1) * d;
    return Math.abs((sum + ((w + 4) % 5 + 1) * e) / 16 - index);
  }

  static double score(double[] readings) {
    double a = readings[0], b = readings[1], c = readings[2], d = readings[3], e = readings[4];
    for (int layer = 0; layer < 5; layer++) {
      double n0 = node(layer, 0, a, b, c, d, e), n1 = node(layer, 1, a, b, c, d, e);
      double n2 = node(layer, 2, a, b, c, d, e), n3 = node(layer, 3, a, b, c, d, e);
      e = node(layer, 4, a, b, c, d, e);
      a = n0;
      b = n1;
      c = n2;
      d = n3;
    }
    return a + b + c + d + e;
  }

  /** The record to write if that score ends or begins an alert, or else null. */
  static String transition(String key, long phase, double score, boolean wasFiring) {
    if (score > THRESHOLD == wasFiring) return null;
    return Wire.alert(phase, !wasFiring, "\"key\":\"" + key + "\",\"score\":" + score);
  }

  static String settle(String key, long phase, double[] row) {
    String alert = transition(key, phase, score(row), row[FIRING] == 1);
    if (alert != null) row[FIRING] = row[FIRING] == 1 ? 0 : 1;
    return alert;
  }
}
