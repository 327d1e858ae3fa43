import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;

/** The features of a payment and its card. With no labels, a payment is good after a week. */
public class CardFeatures extends RichMapFunction<Payment, Payment> {
  private static final int AMOUNT_AT = 8;
  private static final int MERCHANT_AT = 16;
  private static final int WIDTH = 24;

  private transient EntityLog log;
  private transient ByteBuffer row;

  /** The number, sum and sum of squares of some amounts. */
  private static final class Amounts {
    int count;
    double sum;
    double squares;

    void add(double amount) {
      count++;
      sum += amount;
      squares += amount * amount;
    }

    double mean() {
      return ratio(sum, count);
    }

    double std() {
      return count < 2 ? Double.NaN : Math.sqrt(Math.max(squares - sum * mean(), 0) / (count - 1));
    }
  }

  @Override
  public void open(OpenContext context) {
    log = new EntityLog(getRuntimeContext(), "card", 30 * EntityLog.DAY);
    row = ByteBuffer.allocate(WIDTH);
  }

  @Override
  public Payment map(Payment payment) throws IOException {
    row.clear().putLong(payment.timeS).putDouble(payment.amount).putLong(payment.merchant);
    payment.features = new double[Feature.ALL.length];
    Arrays.fill(payment.features, Double.NaN);
    setOwn(payment);
    setWindows(payment, log.add(row));
    return payment;
  }

  private static void setOwn(Payment payment) {
    long daysAfterThursday = payment.timeS / EntityLog.DAY % 7;
    payment.set(Feature.AMOUNT, payment.amount);
    payment.set(Feature.HOUR_OF_DAY, payment.timeS % EntityLog.DAY / EntityLog.HOUR);
    payment.set(Feature.ON_WEEKEND, daysAfterThursday == 2 || daysAfterThursday == 3 ? 1 : 0);
  }

  private static void setWindows(Payment payment, ByteBuffer rows) {
    Amounts day = new Amounts();
    Amounts week = new Amounts();
    Amounts good = new Amounts();
    int inHour = 0;
    boolean isNewMerchant = true;
    int own = rows.capacity() - WIDTH;
    for (int at = 0; at <= own; at += WIDTH) {
      long ageS = payment.timeS - rows.getLong(at);
      double amount = rows.getDouble(at + AMOUNT_AT);
      (ageS < EntityLog.WEEK ? week : good).add(amount);
      if (ageS < EntityLog.DAY) {
        day.add(amount);
      }
      if (ageS < EntityLog.HOUR) {
        inHour++;
      }
      isNewMerchant &= at == own || rows.getLong(at + MERCHANT_AT) != payment.merchant;
    }
    double monthMean = (week.sum + good.sum) / (week.count + good.count);
    payment.set(Feature.CARD_COUNT_1H, inHour);
    payment.set(Feature.CARD_COUNT_1D, day.count);
    payment.set(Feature.CARD_COUNT_7D, week.count);
    payment.set(Feature.CARD_COUNT_30D, week.count + good.count);
    if (own > 0) {
      payment.set(Feature.CARD_SINCE_LAST, payment.timeS - rows.getLong(own - WIDTH));
    }
    payment.set(Feature.CARD_MEAN_1D, day.mean());
    payment.set(Feature.CARD_MEAN_7D, week.mean());
    payment.set(Feature.CARD_MEAN_30D, monthMean);
    payment.set(Feature.AMOUNT_OVER_MEAN, ratio(payment.amount, monthMean));
    payment.set(Feature.CARD_GOOD_MEAN_30D, good.mean());
    payment.set(Feature.CARD_GOOD_STD_30D, good.std());
    payment.set(Feature.AMOUNT_OVER_GOOD, ratio(payment.amount, good.mean()));
    payment.set(Feature.AMOUNT_DEVIATIONS, ratio(payment.amount - good.mean(), good.std()));
    payment.set(Feature.WEEK_OVER_GOOD, ratio(week.mean(), good.mean()));
    payment.set(Feature.CARD_BAD_COUNT_30D, 0);
    payment.set(Feature.CARD_NEW_MERCHANT, isNewMerchant ? 1 : 0);
  }

  private static double ratio(double over, double under) {
    return under == 0 ? Double.NaN : over / under;
  }
}
