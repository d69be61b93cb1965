package peer;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.springframework.context.ApplicationContext;
import org.springframework.kafka.core.ConsumerFactory;

/** Confluent's Parallel Consumer, in key order, with a thread for each call. */
final class Parallel {
  private Parallel() {}

  static ParallelStreamProcessor<String, byte[]> start(
      ApplicationContext spring, Listeners listeners, Properties run) {
    ConsumerFactory<?, ?> factory = spring.getBean(ConsumerFactory.class);
    var properties = new HashMap<>(factory.getConfigurationProperties());
    properties.put("group.id", run.get("group"));
    properties.put("enable.auto.commit", false);
    properties.put("max.poll.records", 2000);
    var options =
        ParallelConsumerOptions.<String, byte[]>builder()
            .consumer(new KafkaConsumer<>(properties))
            .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
            .maxConcurrency(Integer.parseInt(run.getProperty("threads")))
            .messageBufferSize(Integer.parseInt(run.getProperty("buffer")))
            .commitInterval(Duration.ofSeconds(1))
            .build();
    ParallelStreamProcessor<String, byte[]> processor =
        ParallelStreamProcessor.createEosStreamProcessor(options);
    processor.subscribe(List.of(run.getProperty("topic")));
    processor.poll(context -> listeners.call(context.getSingleConsumerRecord()));
    return processor;
  }
}
