package peer;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.kafka.KafkaException;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.util.backoff.FixedBackOff;

/**
 * One JVM that stays warm through many runs. A line of {@code name=value} pairs on standard input
 * starts a listener, and the next line stops it and prints how many events it handled.
 */
@SpringBootApplication
public class Peer {
  public static void main(String[] arguments) throws IOException, InterruptedException {
    System.setProperty("http.maxConnections", "1024");
    try (var spring = SpringApplication.run(Peer.class, arguments);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
      for (String line; (line = input.readLine()) != null; ) {
        var run = new Properties();
        for (String pair : line.split(" ")) {
          String[] parts = pair.split("=", 2);
          run.setProperty(parts[0], parts[1]);
        }
        var listeners =
            new Listeners(spring, (String) run.remove("work"), (String) run.remove("url"));
        Runnable stop;
        if (run.remove("listener", "parallel")) {
          stop = Parallel.start(spring, listeners, run)::close;
        } else {
          var container = container(spring, listeners, run);
          startBalanced(container);
          stop = container::stop;
        }
        System.out.println("started");
        input.readLine();
        stop.run();
        System.out.println(listeners.handled.sum());
      }
    }
  }

  /** Paused until every consumer has its share, so that no rebalance is timed. */
  private static void startBalanced(ConcurrentMessageListenerContainer<?, ?> container)
      throws InterruptedException {
    container.pause();
    container.start();
    while (container.getContainers().stream()
        .anyMatch(consumer -> consumer.getAssignedPartitions().isEmpty())) {
      Thread.sleep(10);
    }
    container.resume();
  }

  /** What is left of {@code run} goes to the Kafka consumer. */
  private static ConcurrentMessageListenerContainer<?, ?> container(
      ConfigurableApplicationContext spring, Listeners listeners, Properties run) {
    ConcurrentKafkaListenerContainerFactory<?, ?> factory =
        spring.getBean(ConcurrentKafkaListenerContainerFactory.class);
    var container = factory.createContainer((String) run.remove("topic"));
    container.setConcurrency(Integer.parseInt((String) run.remove("concurrency")));
    container.setupMessageListener(listeners.named((String) run.remove("listener")));
    container.setCommonErrorHandler(deadLetters(spring, (String) run.remove("dead")));
    var settings = container.getContainerProperties();
    settings.setGroupId((String) run.remove("group"));
    // berth's handlers do not wait for a commit either.
    settings.setSyncCommits(false);
    settings.setPollTimeout(200);
    settings.setPollTimeoutWhilePaused(Duration.ofMillis(5));
    settings.setKafkaConsumerProperties(run);
    return container;
  }

  /** One attempt, as berth has in that workload. */
  private static DefaultErrorHandler deadLetters(
      ConfigurableApplicationContext spring, String topic) {
    KafkaTemplate<?, ?> template = spring.getBean(KafkaTemplate.class);
    var recoverer =
        new DeadLetterPublishingRecoverer(template, (_, _) -> new TopicPartition(topic, -1));
    var handler = new DefaultErrorHandler(recoverer, new FixedBackOff(0, 0));
    // By default, each failure would fetch the rest of the poll again.
    handler.setSeekAfterError(false);
    handler.setLogLevel(KafkaException.Level.DEBUG);
    return handler;
  }
}
