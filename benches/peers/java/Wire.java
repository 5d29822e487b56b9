import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.StreamReadFeature;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Instant;

/** Reads and writes payloads. Avro is read by hand for one known schema, which is faster than its library. */
final class Wire {
  static final JsonFactory JSON = JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();

  private final ByteBuffer datum;

  Wire(byte[] payload) {
    datum = ByteBuffer.wrap(payload).order(ByteOrder.LITTLE_ENDIAN);
  }

  long readLong() {
    long zigzag = 0;
    for (int shift = 0; ; shift += 7) {
      byte next = datum.get();
      zigzag |= (next & 0x7fL) << shift;
      if (next >= 0) return zigzag >>> 1 ^ -(zigzag & 1);
    }
  }

  double readDouble() {
    return datum.getDouble();
  }

  String readString() {
    int length = (int) readLong();
    skip(length);
    return new String(datum.array(), datum.position() - length, length, UTF_8);
  }

  void skipString() {
    skip((int) readLong());
  }

  void skip(int bytes) {
    datum.position(datum.position() + bytes);
  }

  /** `members` are the key's and the fields', as JSON. */
  static String alert(long phase, boolean isFiring, String members) {
    return "{\"time\":\"" + Instant.ofEpochMilli(phase * Job.PHASE_MILLIS) + "\",\"status\":\""
        + (isFiring ? "firing" : "resolved") + "\"," + members + "}";
  }
}
