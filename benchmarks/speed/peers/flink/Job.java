import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import com.fasterxml.jackson.databind.annotation.JsonNaming;
import java.io.Serializable;
import java.util.List;
import java.util.Map;

/** The peer's services, topics and model, as job.py writes them. */
@JsonIgnoreProperties(ignoreUnknown = true)
@JsonNaming(PropertyNamingStrategies.SnakeCaseStrategy.class)
public record Job(
    String name,
    String topic,
    String variant,
    String kafka,
    Map<String, String> producer,
    String folder,
    String servedModel,
    String onnxFile,
    List<String> inputs,
    Map<String, Double> thresholds)
    implements Serializable {}
