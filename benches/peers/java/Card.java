import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/** What is remembered of one card. Its fields are public for Flink's serializer. */
public final class Card {
  private static final long MONTH = 30 * 86_400;
  private static final long TEN_MINUTES = 600;

  /** As of the last payment. The average is NaN before the first. */
  public long millis;
  public double lat;
  public double lon;
  public double average = Double.NaN;

  /** A bucket for each phase with payments. Both windows end at `end`. */
  public long[] phases = new long[4];
  public int[] counts = new int[4];
  public double[] sums = new double[4];
  public int monthStart;
  public int recentStart;
  public int end;
  public long monthCount;
  public double monthSum;
  public int recentCount;

  /** The phase of the last payment at each shop. */
  public Map<String, Long> visits = new HashMap<>();

  /** Returns whether the shop is new within a month. */
  boolean visit(String shop, long phase) {
    Long last = visits.put(shop, phase);
    return last == null || last + MONTH <= phase;
  }

  void add(Payment payment, long phase) {
    expire(phase);
    if (end == 0 || phases[end - 1] != phase) openBucket(phase);
    counts[end - 1]++;
    sums[end - 1] += payment.amount;
    recentCount++;
    monthCount++;
    monthSum += payment.amount;
    average = monthSum / monthCount;
    millis = payment.millis;
    lat = payment.lat;
    lon = payment.lon;
  }

  private void expire(long phase) {
    while (recentStart < end && phases[recentStart] + TEN_MINUTES <= phase) recentCount -= counts[recentStart++];
    while (monthStart < end && phases[monthStart] + MONTH <= phase) {
      monthCount -= counts[monthStart];
      monthSum -= sums[monthStart++];
    }
  }

  private void openBucket(long phase) {
    if (end == phases.length) {
      if (monthStart > 0) visits.values().removeIf(last -> last + MONTH <= phase);
      int limit = end + (end - monthStart) + 4;
      phases = Arrays.copyOfRange(phases, monthStart, limit);
      counts = Arrays.copyOfRange(counts, monthStart, limit);
      sums = Arrays.copyOfRange(sums, monthStart, limit);
      recentStart -= monthStart;
      end -= monthStart;
      monthStart = 0;
    }
    phases[end++] = phase;
  }
}
