import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.atomic.LongAdder;

/** What the harness asks for. Until it is killed, the job prints how many records it has read. */
record Job(String brokers, Workload workload, String prefix, String sink, int threads, int commitMillis, Path folder) {
  enum Workload { JSON, AVRO, PLANT, FRAUD, ENRICHED }

  static final long PHASE_MILLIS = 1000;
  static final LongAdder READ = new LongAdder();

  List<String> topics() {
    List<String> names = switch (workload) {
      case JSON, AVRO -> FanIn.TOPICS;
      case PLANT -> Plant.TOPICS;
      case FRAUD, ENRICHED -> Fraud.TOPICS;
    };
    return names.stream().map(name -> prefix + name).toList();
  }

  /** PEER BROKERS WORKLOAD PREFIX SINK THREADS COMMIT_MILLIS FOLDER */
  public static void main(String[] args) throws Exception {
    Job job = new Job(args[1], Workload.valueOf(args[2]), args[3], args[4], Integer.parseInt(args[5]),
        Integer.parseInt(args[6]), Path.of(args[7]));
    if (job.workload == Workload.FRAUD || job.workload == Workload.ENRICHED) Fraud.loadShops(job);
    switch (args[0]) {
      case "flink" -> Flink.start(job);
      case "processor" -> Streams.startProcessor(job);
      case "dsl" -> Streams.startJoins(job);
      default -> throw new IllegalArgumentException("there is no peer " + args[0]);
    }
    while (!System.out.checkError()) {
      System.out.println(READ.sum());
      Thread.sleep(50);
    }
    Runtime.getRuntime().halt(1);
  }
}
