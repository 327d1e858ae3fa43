import java.io.IOException;
import java.nio.ByteBuffer;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;

/** The features of a payment's merchant, whose payments come from every partition, unordered. */
public class MerchantFeatures extends RichMapFunction<Payment, Payment> {
  private static final long MONTH = 30 * EntityLog.DAY;
  private static final long KEPT = MONTH + EntityLog.WEEK;

  private transient EntityLog log;
  private transient ByteBuffer row;

  @Override
  public void open(OpenContext context) {
    log = new EntityLog(getRuntimeContext(), "merchant", KEPT);
    row = ByteBuffer.allocate(Long.BYTES);
  }

  @Override
  public Payment map(Payment payment) throws IOException {
    ByteBuffer times = log.add(row.putLong(0, payment.timeS));
    int inDay = 0;
    int inMonth = 0;
    long sinceGoodS = KEPT;
    while (times.hasRemaining()) {
      long ageS = payment.timeS - times.getLong();
      if (ageS >= 0 && ageS < EntityLog.DAY) {
        inDay++;
      }
      if (ageS >= 0 && ageS < MONTH) {
        inMonth++;
      }
      if (ageS >= EntityLog.WEEK) {
        sinceGoodS = Math.min(sinceGoodS, ageS);
      }
    }
    payment.set(Feature.MERCHANT_COUNT_1D, inDay);
    payment.set(Feature.MERCHANT_COUNT_30D, inMonth);
    payment.set(Feature.MERCHANT_BAD_RUN, 0);
    if (sinceGoodS < KEPT) {
      payment.set(Feature.MERCHANT_SINCE_LAST_GOOD, sinceGoodS);
      payment.set(Feature.MERCHANT_BAD_SHARE_30D, 0);
    }
    if (sinceGoodS < 2 * EntityLog.WEEK) {
      payment.set(Feature.MERCHANT_BAD_SHARE_7D, 0);
    }
    if (sinceGoodS < EntityLog.WEEK + EntityLog.DAY) {
      payment.set(Feature.MERCHANT_BAD_SHARE_1D, 0);
    }
    return payment;
  }
}
