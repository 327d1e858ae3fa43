/** A payment, and what the operators have found out about it so far. NaN is a missing value. */
public class Payment {
  public long id;
  public long card;
  public long merchant;
  public long timeS;
  public double amount;
  public double[] features;
  public float score;

  double get(Feature feature) {
    return features[feature.ordinal()];
  }

  void set(Feature feature, double value) {
    features[feature.ordinal()] = value;
  }
}
