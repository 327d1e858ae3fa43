import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * The benchmark's job as a Flink application, in one JVM, delivering at least once.
 *
 * <p>Its variant is the state backend, the parallelism and the network buffers' timeout, such as
 * {@code rocksdb,1,5ms}.
 */
public final class FlinkPeer {
  private FlinkPeer() {}

  public static void main(String[] arguments) throws Exception {
    Job job = new ObjectMapper().readValue(arguments[0], Job.class);
    var flink = StreamExecutionEnvironment.getExecutionEnvironment(settings(job));
    flink
        .fromSource(source(job), WatermarkStrategy.noWatermarks(), "payments")
        .keyBy(payment -> payment.card)
        .map(new CardFeatures())
        .keyBy(payment -> payment.merchant)
        .map(new MerchantFeatures())
        .transform("score", Types.POJO(Payment.class), new Scorer(job))
        .flatMap(new RecordWriter(job))
        .sinkTo(sink(job));
    flink.execute(job.name());
  }

  private static Configuration settings(Job job) {
    String[] variant = job.variant().split(",");
    Path checkpoints = Path.of(job.folder(), job.name() + "-checkpoints");
    Map<String, String> settings = new HashMap<>();
    settings.put("state.backend.type", variant[0]);
    settings.put("parallelism.default", variant[1]);
    settings.put("execution.buffer-timeout.interval", variant[2]);
    settings.put("pipeline.object-reuse", "true");
    settings.put("pipeline.generic-types", "false"); // Fails the job where Kryo would slow it.
    settings.put("execution.checkpointing.interval", "10s");
    settings.put("execution.checkpointing.mode", "AT_LEAST_ONCE");
    settings.put("execution.checkpointing.incremental", "true");
    settings.put("execution.checkpointing.dir", checkpoints.toUri().toString());
    settings.put("restart-strategy.type", "none"); // A failure must end the benchmark.
    settings.put("taskmanager.memory.managed.size", "1g");
    settings.put("state.backend.rocksdb.use-bloom-filter", "true");
    settings.put("state.backend.rocksdb.compression.per.level", "LZ4_COMPRESSION");
    for (String server : new String[] {"jobmanager", "taskmanager"}) {
      settings.put(server + ".bind-host", "127.0.0.1");
    }
    settings.put("rest.bind-address", "127.0.0.1");
    return Configuration.fromMap(settings);
  }

  private static KafkaSource<Payment> source(Job job) {
    return KafkaSource.<Payment>builder()
        .setBootstrapServers(job.kafka())
        .setTopics(job.topic())
        .setGroupId(job.name())
        .setStartingOffsets(OffsetsInitializer.earliest())
        .setValueOnlyDeserializer(new PaymentReader())
        .build();
  }

  private static KafkaSink<Tuple3<String, byte[], byte[]>> sink(Job job) {
    return KafkaSink.<Tuple3<String, byte[], byte[]>>builder()
        .setBootstrapServers(job.kafka())
        .setDeliveryGuarantee(DeliveryGuarantee.AT_LEAST_ONCE)
        .setRecordSerializer(new ToKafka())
        .setProperty("compression.type", job.producer().get("compression.type"))
        .setProperty("linger.ms", job.producer().get("linger.ms"))
        .setProperty("batch.size", "262144")
        .build();
  }

  private static final class ToKafka
      implements KafkaRecordSerializationSchema<Tuple3<String, byte[], byte[]>> {
    @Override
    public ProducerRecord<byte[], byte[]> serialize(
        Tuple3<String, byte[], byte[]> record, KafkaSinkContext context, Long time) {
      return new ProducerRecord<>(record.f0, record.f1, record.f2);
    }
  }
}
