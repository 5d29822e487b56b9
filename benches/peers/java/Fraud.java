import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.io.NumberOutput;
import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * The fraud rules. A card's payments come in order, so each is judged at once. The table of shops is read only at the
 * start, and no card is ever forgotten. Both are in the peers' favour.
 */
final class Fraud {
  static final List<String> TOPICS = List.of("payments");
  private static final double EARTH_RADIUS_KM = 6371.0088;
  private static final Map<String, Boolean> RISKY = new HashMap<>();

  private final boolean writesAll;
  private final StringBuilder json = new StringBuilder();
  private long second = Long.MIN_VALUE;
  private String secondText;

  Fraud(boolean writesAll) {
    this.writesAll = writesAll;
  }

  static void loadShops(Job job) {
    String topic = job.prefix() + "shops";
    Map<String, Object> properties = Map.of("bootstrap.servers", job.brokers(), "auto.offset.reset", "earliest");
    try (var consumer = new KafkaConsumer<>(properties, new StringDeserializer(), new ByteArrayDeserializer())) {
      var partitions = consumer.partitionsFor(topic).stream().map(one -> new TopicPartition(topic, one.partition()));
      consumer.assign(partitions.toList());
      var ends = consumer.endOffsets(consumer.assignment());
      while (ends.entrySet().stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue())) {
        for (var shop : consumer.poll(Duration.ofMillis(100))) {
          Job.READ.increment();
          RISKY.put(shop.key(), new String(shop.value(), UTF_8).contains("\"risky\":true"));
        }
      }
    }
  }

  private static double distance(double lat1, double lon1, double lat2, double lon2) {
    double north = Math.sin((Math.toRadians(lat2) - Math.toRadians(lat1)) / 2);
    double east = Math.sin((Math.toRadians(lon2) - Math.toRadians(lon1)) / 2);
    double haversine = north * north + Math.cos(Math.toRadians(lat1)) * Math.cos(Math.toRadians(lat2)) * (east * east);
    return 2 * EARTH_RADIUS_KM * Math.asin(Math.min(1, Math.sqrt(haversine)));
  }

  /** Adds the payment to its card. Returns the record to write, or null. */
  String judge(Payment payment, Card card) {
    long phase = payment.millis / Job.PHASE_MILLIS;
    boolean isFirst = Double.isNaN(card.average);
    double km = isFirst ? Double.NaN : distance(payment.lat, payment.lon, card.lat, card.lon);
    boolean isTooFar = km > 900 * (payment.millis / 1e3 - card.millis / 1e3) / 3600;
    boolean isUnusual = card.visit(payment.shop, phase) && payment.amount > 5 * card.average;
    boolean isSuspect = isTooFar || isUnusual && RISKY.get(payment.shop);
    card.add(payment, phase);
    if (!isSuspect && !writesAll) return null;

    json.setLength(0);
    appendTime(payment.millis);
    json.append(",\"card\":\"").append(payment.card).append("\",\"tries\":").append(card.recentCount);
    json.append(",\"amount\":").append(NumberOutput.toString(payment.amount, true));
    json.append(",\"km\":").append(isFirst ? "null" : NumberOutput.toString(km, true));
    if (writesAll) {
      json.append(",\"shop\":\"").append(payment.shop).append("\",\"risky\":").append(RISKY.get(payment.shop));
      json.append(",\"suspect\":").append(isFirst ? "null" : isSuspect ? "true" : "false");
    }
    return json.append('}').toString();
  }

  private void appendTime(long millis) {
    if (second != millis / 1000) {
      second = millis / 1000;
      secondText = Instant.ofEpochSecond(second).toString().replace("Z", "");
    }
    json.append("{\"time\":\"").append(secondText);
    long fraction = millis % 1000;
    if (fraction > 0) json.append('.').append(fraction / 100).append(fraction / 10 % 10).append(fraction % 10);
    json.append("Z\"");
  }
}
