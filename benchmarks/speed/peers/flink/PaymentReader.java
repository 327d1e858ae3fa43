import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;

/** Reads a message with Jackson's streaming parser, which builds no tree. */
public class PaymentReader extends AbstractDeserializationSchema<Payment> {
  private static final JsonFactory JSON = new JsonFactory();

  @Override
  public Payment deserialize(byte[] message) throws IOException {
    Payment payment = new Payment();
    try (JsonParser parser = JSON.createParser(message)) {
      parser.nextToken();
      for (String field = parser.nextFieldName(); field != null; field = parser.nextFieldName()) {
        parser.nextToken();
        switch (field) {
          case "TRANSACTION_ID" -> payment.id = parser.getLongValue();
          case "CUSTOMER_ID" -> payment.card = parser.getLongValue();
          case "TERMINAL_ID" -> payment.merchant = parser.getLongValue();
          case "TX_AMOUNT" -> payment.amount = parser.getDoubleValue();
          case "TX_DATETIME" ->
              payment.timeS = LocalDateTime.parse(parser.getText()).toEpochSecond(ZoneOffset.UTC);
          default -> parser.skipChildren();
        }
      }
    }
    return payment;
  }
}
