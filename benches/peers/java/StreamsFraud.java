import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/**
 * The topic is partitioned by card, so it needs no shuffle. The store gets no cards, but only what could rebuild them:
 * the payments, packed into one entry for each phase that has closed. That is in its favour.
 */
final class StreamsFraud extends ContextualProcessor<String, byte[], String, String> {
  private static final int MAX_PAYMENT_BYTES = 1024;

  private final Fraud rules;
  private final Map<String, Card> cards = new HashMap<>();
  private final ByteBuffer packed = ByteBuffer.allocate(512 << 10);
  private long openPhase;
  private long entries;

  StreamsFraud(boolean writesAll) {
    rules = new Fraud(writesAll);
  }

  @Override
  public void process(Record<String, byte[]> raw) {
    Payment payment = Payment.decode(raw.key(), raw.timestamp(), raw.value());
    String written = rules.judge(payment, cards.computeIfAbsent(payment.card, name -> new Card()));
    if (written != null) context().forward(raw.withValue(written));
    keep(payment);
  }

  private void keep(Payment payment) {
    long phase = payment.millis / Job.PHASE_MILLIS;
    if (phase > openPhase || packed.remaining() < MAX_PAYMENT_BYTES) {
      KeyValueStore<String, byte[]> store = context().getStateStore(Streams.STORE);
      store.put(Long.toString(entries++), Arrays.copyOf(packed.array(), packed.position()));
      packed.clear();
      openPhase = phase;
    }
    packText(payment.card);
    packText(payment.shop);
    packed.putLong(payment.millis).putDouble(payment.amount).putDouble(payment.lat).putDouble(payment.lon);
  }

  private void packText(String text) {
    byte[] bytes = text.getBytes(UTF_8);
    packed.put((byte) bytes.length).put(bytes);
  }
}
