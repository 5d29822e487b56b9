import java.util.Arrays;

/** A value for each of the last phases, with running sums. Its fields are public for Flink's serializer. */
public final class Window {
  public double[] ring = new double[0];
  public int seen;
  public int count;
  public double sum;
  public double sumOfSquares;
  public double sumOfTimes;
  public double sumOfSquaredTimes;
  public double sumOfProducts;

  void push(double value, int length) {
    int at = seen % length;
    if (at == ring.length) ring = Arrays.copyOf(ring, Math.min(length, at + at / 2 + 8));
    if (seen >= length) tally(ring[at], seen - length, -1);
    ring[at] = value;
    tally(value, seen++, 1);
  }

  private void tally(double value, double time, int sign) {
    if (Double.isNaN(value)) return;
    count += sign;
    sum += sign * value;
    sumOfSquares += sign * value * value;
    sumOfTimes += sign * time;
    sumOfSquaredTimes += sign * time * time;
    sumOfProducts += sign * time * value;
  }

  double zscore(double value, int length) {
    if (seen < length) return Double.NaN;
    double mean = sum / count;
    return (value - mean) / Math.max(Math.sqrt(sumOfSquares / count - mean * mean), 1e-9);
  }

  double slope() {
    return (count * sumOfProducts - sumOfTimes * sum) / (count * sumOfSquaredTimes - sumOfTimes * sumOfTimes);
  }
}
