import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Scores payments with the ONNX model in process, in small batches.
 *
 * <p>A batch ends when it is full, after a millisecond, or before a checkpoint. A payment that
 * follows a pause is scored at once.
 */
public class Scorer extends AbstractStreamOperator<Payment>
    implements OneInputStreamOperator<Payment, Payment> {
  private static final int MAX_ROWS = 256;
  private static final long WAIT_NS = 1_000_000;

  private final String modelFile;
  private final Feature[] inputs;
  private transient OrtSession session;
  private transient FloatBuffer matrix;
  private transient List<Payment> waiting;
  private transient long scoredAtNs;
  private transient boolean hasTimer;

  Scorer(Job job) {
    modelFile = job.onnxFile();
    inputs = job.inputs().stream().map(Feature::named).toArray(Feature[]::new);
  }

  @Override
  public void open() throws OrtException {
    var options = new OrtSession.SessionOptions();
    options.setIntraOpNumThreads(1);
    session = OrtEnvironment.getEnvironment().createSession(modelFile, options);
    int bytes = MAX_ROWS * inputs.length * Float.BYTES;
    matrix = ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder()).asFloatBuffer();
    waiting = new ArrayList<>();
  }

  @Override
  public void processElement(StreamRecord<Payment> record) throws OrtException {
    Payment payment = record.getValue();
    waiting.add(payment);
    for (Feature input : inputs) {
      matrix.put((float) payment.get(input));
    }
    boolean followsPause = waiting.size() == 1 && System.nanoTime() - scoredAtNs > WAIT_NS;
    if (followsPause || waiting.size() == MAX_ROWS) {
      scoreWaiting();
    } else if (!hasTimer) {
      hasTimer = true;
      var clock = getProcessingTimeService();
      clock.registerTimer(clock.getCurrentProcessingTime(), this::onTimer); // Fires 1 ms later.
    }
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpoint) throws OrtException {
    scoreWaiting();
  }

  private void onTimer(long time) throws OrtException {
    hasTimer = false;
    scoreWaiting();
  }

  private void scoreWaiting() throws OrtException {
    if (waiting.isEmpty()) {
      return;
    }
    long[] shape = {waiting.size(), inputs.length};
    try (var tensor = OnnxTensor.createTensor(OrtEnvironment.getEnvironment(), matrix.flip(), shape);
        var result = session.run(Map.of("inputs", tensor), Set.of("score"))) {
      FloatBuffer scores = ((OnnxTensor) result.get(0)).getFloatBuffer();
      for (Payment payment : waiting) {
        payment.score = scores.get();
        output.collect(new StreamRecord<>(payment));
      }
    }
    matrix.clear();
    waiting.clear();
    scoredAtNs = System.nanoTime();
  }
}
