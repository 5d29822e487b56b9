/** One machine of the plant topology. Its fields are public for Flink's serializer. */
public final class Machine {
  private static final int STALE_AFTER = 60;
  private static final int BASELINE = 600;
  private static final int TREND = 300;
  private static final int HELD_FOR = 30;

  public double rms = Double.NaN;
  public double celsius = Double.NaN;
  public double temp = Double.NaN;
  public long rmsPhase;
  public long celsiusPhase;
  public Window vibration = new Window();
  public Window warmth = new Window();
  public int phasesTrue;
  public boolean isFiring;

  void take(int source, long phase, double value) {
    if (source == Plant.VIBRATION) {
      rms = value;
      rmsPhase = phase;
    } else {
      celsius = value;
      celsiusPhase = phase;
    }
  }

  /** The part of a phase that comes before the plant's average. */
  void refresh(long phase) {
    if (phase - rmsPhase >= STALE_AFTER) rms = Double.NaN;
    if (phase - celsiusPhase >= STALE_AFTER) celsius = Double.NaN;
    if (!(Math.abs(celsius - temp) <= 0.25)) temp = celsius;
  }

  /** The rest of it. Gives whether the alert began or ended. */
  boolean judge(double plantAverage, boolean isInMaintenance) {
    int signs = vibration.zscore(rms, BASELINE) > 3 ? 1 : 0;
    vibration.push(rms, BASELINE);
    warmth.push(temp, TREND);
    signs += (temp > plantAverage + 15 ? 1 : 0) + (warmth.slope() > 0.05 ? 1 : 0);
    phasesTrue = signs >= 2 ? phasesTrue + 1 : 0;
    boolean wasFiring = isFiring;
    isFiring = phasesTrue > HELD_FOR && !isInMaintenance;
    return isFiring != wasFiring;
  }
}
