import java.util.Locale;

/** The default features of a payment flow. A payment holds each at its ordinal. */
public enum Feature {
  AMOUNT,
  HOUR_OF_DAY,
  ON_WEEKEND,
  CARD_COUNT_1H,
  CARD_COUNT_1D,
  CARD_COUNT_7D,
  CARD_COUNT_30D,
  CARD_SINCE_LAST,
  CARD_MEAN_1D,
  CARD_MEAN_7D,
  CARD_MEAN_30D,
  AMOUNT_OVER_MEAN,
  CARD_GOOD_MEAN_30D,
  CARD_GOOD_STD_30D,
  AMOUNT_OVER_GOOD,
  AMOUNT_DEVIATIONS,
  WEEK_OVER_GOOD,
  CARD_BAD_COUNT_30D,
  CARD_SINCE_LAST_BAD,
  CARD_NEW_MERCHANT,
  MERCHANT_COUNT_1D,
  MERCHANT_COUNT_30D,
  MERCHANT_BAD_SHARE_1D,
  MERCHANT_BAD_SHARE_7D,
  MERCHANT_BAD_SHARE_30D,
  MERCHANT_BAD_RUN,
  MERCHANT_BAD_RUN_AGE,
  MERCHANT_SINCE_LAST_BAD,
  MERCHANT_SINCE_LAST_GOOD;

  static final Feature[] ALL = values();

  static Feature named(String name) {
    return valueOf(name.toUpperCase(Locale.ROOT));
  }

  String jsonName() {
    return name().toLowerCase(Locale.ROOT);
  }
}
