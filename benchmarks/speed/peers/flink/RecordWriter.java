import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.util.Collector;

/** Applies the thresholds and the rule, and gives each record's topic, key and JSON value. */
public class RecordWriter implements FlatMapFunction<Payment, Tuple3<String, byte[], byte[]>> {
  private static final JsonFactory JSON =
      JsonFactory.builder().enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER).build();
  private static final SerializedString[] NAMES =
      Arrays.stream(Feature.ALL)
          .map(feature -> new SerializedString(feature.jsonName()))
          .toArray(SerializedString[]::new);

  private final String decisionsTopic;
  private final String auditTopic;
  private final String model;
  private final double reviewFrom;
  private final double declineFrom;

  RecordWriter(Job job) {
    decisionsTopic = job.name() + "-decisions";
    auditTopic = job.name() + "-audit";
    model = job.servedModel();
    reviewFrom = job.thresholds().getOrDefault("review", Double.POSITIVE_INFINITY);
    declineFrom = job.thresholds().getOrDefault("decline", Double.POSITIVE_INFINITY);
  }

  @Override
  public void flatMap(Payment payment, Collector<Tuple3<String, byte[], byte[]>> out)
      throws IOException {
    byte[] key = ("transactions:" + payment.id).getBytes(StandardCharsets.UTF_8);
    ByteArrayOutputStream decision = decision(payment);
    out.collect(Tuple3.of(decisionsTopic, key, decision.toByteArray()));
    out.collect(Tuple3.of(auditTopic, key, audit(payment, decision)));
  }

  private String outcome(Payment payment) {
    boolean isTesting = payment.get(Feature.CARD_COUNT_1D) >= 20 && payment.amount < 2;
    if (isTesting || payment.score >= declineFrom) {
      return "decline";
    }
    return payment.score >= reviewFrom ? "review" : "approve";
  }

  private ByteArrayOutputStream decision(Payment payment) throws IOException {
    var bytes = new ByteArrayOutputStream(256);
    try (JsonGenerator json = JSON.createGenerator(bytes)) {
      json.writeStartObject();
      json.writeStringField("flow", "transactions");
      json.writeStringField("event_id", Long.toString(payment.id));
      json.writeStringField("decided_at", Instant.now().toString());
      json.writeStringField("outcome", outcome(payment));
      json.writeNumberField("score", payment.score);
      json.writeStringField("model", model);
      json.writeEndObject();
    }
    return bytes;
  }

  private static byte[] audit(Payment payment, ByteArrayOutputStream decision) throws IOException {
    var bytes = new ByteArrayOutputStream(1280);
    try (JsonGenerator json = JSON.createGenerator(bytes)) {
      json.writeStartObject();
      json.writeFieldName("decision");
      json.writeRawValue(decision.toString(StandardCharsets.UTF_8));
      json.writeObjectFieldStart("event");
      json.writeNumberField("time", payment.timeS);
      json.writeNumberField("amount", payment.amount);
      json.writeNumberField("card", payment.card);
      json.writeNumberField("merchant", payment.merchant);
      json.writeEndObject();
      json.writeObjectFieldStart("features");
      for (int n = 0; n < NAMES.length; n++) {
        json.writeFieldName(NAMES[n]);
        writeValue(json, payment.features[n]);
      }
      json.writeEndObject();
      json.writeEndObject();
    }
    return bytes.toByteArray();
  }

  private static void writeValue(JsonGenerator json, double value) throws IOException {
    if (Double.isNaN(value)) {
      json.writeNull();
    } else if (value == (long) value) {
      json.writeNumber((long) value);
    } else {
      json.writeNumber(value);
    }
  }
}
