import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** One value for each card, and no timers. Heap state is changed in place. */
final class FlinkFraud extends KeyedProcessFunction<String, Payment, Tuple2<String, String>> {
  private static final long serialVersionUID = 1;

  record Decoder() implements KafkaRecordDeserializationSchema<Payment> {
    @Override
    public void deserialize(ConsumerRecord<byte[], byte[]> raw, Collector<Payment> out) {
      out.collect(Payment.decode(new String(raw.key(), UTF_8), raw.timestamp(), raw.value()));
    }

    @Override
    public TypeInformation<Payment> getProducedType() {
      return Types.POJO(Payment.class);
    }
  }

  private final boolean writesAll;
  private transient Fraud rules;
  private transient ValueState<Card> cards;

  FlinkFraud(boolean writesAll) {
    this.writesAll = writesAll;
  }

  @Override
  public void open(OpenContext context) {
    rules = new Fraud(writesAll);
    cards = getRuntimeContext().getState(new ValueStateDescriptor<>("cards", Card.class));
  }

  @Override
  public void processElement(Payment payment, Context context, Collector<Tuple2<String, String>> out) throws Exception {
    Card card = cards.value();
    if (card == null) cards.update(card = new Card());
    String written = rules.judge(payment, card);
    if (written != null) out.collect(new Tuple2<>(payment.card, written));
  }
}
