import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;

/**
 * Keyed state that holds an entity's recent payments as rows of fixed width, in order of arrival.
 *
 * <p>A row starts with its time. The log is one byte array, which Flink copies in a single step.
 * An array of numbers, a ListState or a MapState would be serialised an element at a time.
 */
final class EntityLog {
  static final long HOUR = 3600;
  static final long DAY = 24 * HOUR;
  static final long WEEK = 7 * DAY;

  private final ValueState<byte[]> state;
  private final long keptS;

  EntityLog(RuntimeContext context, String name, long keptS) {
    this.state = context.getState(new ValueStateDescriptor<>(name, byte[].class));
    this.keptS = keptS;
  }

  /** Drops the oldest rows that have expired, adds this one, and returns the log. */
  ByteBuffer add(ByteBuffer row) throws IOException {
    byte[] stored = state.value();
    byte[] old = stored == null ? new byte[0] : stored;
    ByteBuffer rows = ByteBuffer.wrap(old);
    int width = row.capacity();
    long cutoffS = row.getLong(0) - keptS;
    int start = 0;
    while (start < old.length && rows.getLong(start) <= cutoffS) {
      start += width;
    }
    byte[] log = Arrays.copyOfRange(old, start, old.length + width);
    row.get(0, log, log.length - width, width);
    state.update(log);
    return ByteBuffer.wrap(log);
  }
}
