package peer;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * What other teams run beside berth. The arguments are a role, a topic, and the Kafka client's
 * properties as {@code name=value}. Input and output are lines of JSON.
 */
public class Neighbour {
  static final ObjectMapper JSON = new ObjectMapper();

  public static void main(String[] arguments) throws Exception {
    String topic = arguments[1];
    var properties = new HashMap<String, Object>();
    for (String pair : List.of(arguments).subList(2, arguments.length)) {
      String[] parts = pair.split("=", 2);
      properties.put(parts[0], parts[1]);
    }
    switch (arguments[0]) {
      case "send-keys" -> sendKeys(topic, properties);
      case "member" -> Member.run(topic, properties);
      case "send-cloudevents" -> CloudEvents.send(topic, properties);
      case "read-cloudevents" -> CloudEvents.read(topic, properties);
      default -> throw new IllegalArgumentException("no role " + arguments[0]);
    }
  }

  private static void sendKeys(String topic, Map<String, Object> properties) throws Exception {
    var text = new StringSerializer();
    try (var producer = new KafkaProducer<>(properties, text, text)) {
      var sent =
          input().stream()
              .map(key -> producer.send(new ProducerRecord<>(topic, key.asText(), "")))
              .toList();
      for (var delivery : sent) {
        delivery.get();
      }
    }
  }

  static List<JsonNode> input() throws IOException {
    return JSON.readerFor(JsonNode.class).<JsonNode>readValues(System.in).readAll();
  }

  /** In one write, so that a kill leaves no half line. */
  static void print(Object value) throws IOException {
    System.out.write((JSON.writeValueAsString(value) + "\n").getBytes(StandardCharsets.UTF_8));
    System.out.flush();
  }
}
