import java.util.Arrays;

/** A plant's readings of a phase that is still open, by column. Its fields are public for Flink's serializer. */
public final class Pending {
  public int count;
  public String[] machines = new String[0];
  public byte[] sources = new byte[0];
  public double[] values = new double[0];

  void add(Plant.Reading reading) {
    if (count == values.length) {
      machines = Arrays.copyOf(machines, 2 * count + 16);
      sources = Arrays.copyOf(sources, machines.length);
      values = Arrays.copyOf(values, machines.length);
    }
    machines[count] = reading.machine;
    sources[count] = (byte) reading.source;
    values[count++] = reading.value;
  }
}
