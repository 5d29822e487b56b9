import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;

/** Its fields are public for Flink's serializer. */
public final class Payment {
  public String card;
  public String shop;
  public long millis;
  public double amount;
  public double lat;
  public double lon;

  /** The card and the time are the record's own, which spares parsing them. */
  static Payment decode(String key, long millis, byte[] payload) {
    Job.READ.increment();
    Payment payment = new Payment();
    payment.card = key;
    payment.millis = millis;
    try (JsonParser json = Wire.JSON.createParser(payload)) {
      json.nextToken();
      for (String name; (name = json.nextFieldName()) != null; ) {
        json.nextToken();
        switch (name) {
          case "shop" -> payment.shop = json.getText();
          case "amount" -> payment.amount = json.getDoubleValue();
          case "lat" -> payment.lat = json.getDoubleValue();
          case "lon" -> payment.lon = json.getDoubleValue();
          default -> {}
        }
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    return payment;
  }
}
