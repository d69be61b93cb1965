package peer;

import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A group's member with the client's default assignors, of which range is the first. */
class Member {
  /** Prints each record until its input ends. The client commits what earlier polls returned. */
  static void run(String topic, Map<String, Object> properties) throws IOException {
    var end = CompletableFuture.runAsync(Member::awaitEndOfInput);
    var text = new StringDeserializer();
    try (var consumer = new KafkaConsumer<>(properties, text, text)) {
      consumer.subscribe(List.of(topic));
      while (!end.isDone()) {
        for (var record : consumer.poll(Duration.ofMillis(50))) {
          long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
          Neighbour.print(List.of(now, record.partition(), record.offset()));
        }
      }
    }
  }

  private static void awaitEndOfInput() {
    try {
      System.in.readAllBytes();
    } catch (IOException error) {
      throw new IllegalStateException(error);
    }
  }
}
