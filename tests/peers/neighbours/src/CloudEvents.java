package peer;

import com.fasterxml.jackson.databind.JsonNode;
import io.cloudevents.CloudEvent;
import io.cloudevents.core.builder.CloudEventBuilder;
import io.cloudevents.kafka.CloudEventDeserializer;
import io.cloudevents.kafka.CloudEventSerializer;
import io.cloudevents.kafka.KafkaMessageFactory;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The official SDK. An event is a line with its key, its attributes, and its data as bytes. */
class CloudEvents {
  /** The serializer's properties choose binary or structured. */
  static void send(String topic, Map<String, Object> properties) throws Exception {
    properties.put("key.serializer", StringSerializer.class);
    properties.put("value.serializer", CloudEventSerializer.class);
    try (var producer = new KafkaProducer<String, CloudEvent>(properties)) {
      for (JsonNode line : Neighbour.input()) {
        producer.send(new ProducerRecord<>(topic, line.path("key").textValue(), event(line))).get();
      }
    }
  }

  private static CloudEvent event(JsonNode line) throws IOException {
    var event = CloudEventBuilder.v1();
    line.get("attributes")
        .fields()
        .forEachRemaining(attribute -> {
          String name = attribute.getKey();
          JsonNode value = attribute.getValue();
          if (value.isInt()) {
            event.withContextAttribute(name, Integer.valueOf(value.intValue()));
          } else if (value.isBoolean()) {
            event.withContextAttribute(name, Boolean.valueOf(value.booleanValue()));
          } else {
            event.withContextAttribute(name, value.textValue());
          }
        });
    if (line.hasNonNull("data")) {
      event.withData(Neighbour.JSON.treeToValue(line.get("data"), byte[].class));
    }
    return event.build();
  }

  /** Prints the topic's first partition, up to its end. */
  static void read(String topic, Map<String, Object> properties) throws IOException {
    var partition = new TopicPartition(topic, 0);
    var partitions = List.of(partition);
    try (var consumer =
        new KafkaConsumer<>(properties, new StringDeserializer(), new CloudEventDeserializer())) {
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      long end = consumer.endOffsets(partitions).get(partition);
      while (consumer.position(partition) < end) {
        for (var record : consumer.poll(Duration.ofMillis(50))) {
          CloudEvent event = record.value();
          if (event == null) {
            // Kafka's client calls no deserializer for a tombstone.
            event = KafkaMessageFactory.createReader(record.headers(), null).toEvent();
          }
          Neighbour.print(line(record.key(), event));
        }
      }
    }
  }

  private static JsonNode line(String key, CloudEvent event) {
    var line = Neighbour.JSON.createObjectNode().put("key", key);
    var attributes = line.putObject("attributes");
    event.getAttributeNames().forEach(it -> attributes.put(it, event.getAttribute(it).toString()));
    event.getExtensionNames().forEach(it -> attributes.put(it, event.getExtension(it).toString()));
    if (event.getData() == null) {
      return line.putNull("data");
    }
    var data = line.putArray("data");
    for (byte each : event.getData().toBytes()) {
      data.add(Byte.toUnsignedInt(each));
    }
    return line;
  }
}
