package peer;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.context.ApplicationContext;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.transaction.support.TransactionTemplate;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/** The workloads' work, on the same tables as berth's. */
final class Listeners {
  private static final String MARK =
      "insert into berth_inbox (event_id, context, handler)"
          + " values (?, 'bench0-t12345678', 'workload-0') on conflict do nothing";
  private static final String MARK_ALL =
      "insert into berth_inbox (event_id, context, handler)"
          + " select unnest(?::text[]), 'bench0-t12345678', 'workload-0'"
          + " on conflict do nothing returning event_id";
  private static final String IS_MARKED =
      "select 1 from berth_inbox"
          + " where event_id = ? and context = 'bench0-t12345678' and handler = 'workload-0'";
  private static final String INSERT =
      "insert into invoices (customer, sequence, cents) values (?, ?, ?)";
  private static final String EMIT =
      "insert into berth_outbox (type, key, payload, correlation_id, causation_id)"
          + " values ('bench.invoice.issued', ?, ?, ?, ?)";
  private static final String COUNT =
      "update counters set total = total + 1 / ?::bigint where id = ?";
  private static final String READ =
      "select sequence from invoices where customer = ? order by place desc limit 1";

  final LongAdder handled = new LongAdder();
  private final long[] lastOfCustomer = new long[100_000];
  private final ObjectReader events;
  private final ObjectReader orders;
  private final JdbcTemplate jdbc;
  private final TransactionTemplate transactions;
  private final String work;
  private final String url;

  Listeners(ApplicationContext spring, String work, String url) {
    this.url = url;
    this.events = spring.getBean(JsonMapper.class).readerFor(Event.class);
    this.orders = spring.getBean(JsonMapper.class).readerFor(Event.Order.class);
    this.jdbc = spring.getBean(JdbcTemplate.class);
    this.transactions = spring.getBean(TransactionTemplate.class);
    this.work = work;
  }

  Object named(String listener) {
    return switch (listener) {
      case "stateless" -> (MessageListener<String, byte[]>) this::checkOrder;
      case "per-record" -> (MessageListener<String, byte[]>) this::applyOne;
      case "batched" -> (BatchMessageListener<String, byte[]>) this::applyAll;
      default -> throw new IllegalArgumentException(listener);
    };
  }

  private void checkOrder(ConsumerRecord<String, byte[]> record) {
    Event.Order order = read(record).payload();
    if (order.sequence() <= lastOfCustomer[order.customer()]) {
      throw new IllegalStateException("out of order");
    }
    lastOfCustomer[order.customer()] = order.sequence();
    handled.increment();
  }

  private void applyOne(ConsumerRecord<String, byte[]> record) {
    Event event = read(record);
    long sequence = event.payload().sequence();
    transactions.executeWithoutResult(_ -> {
      if (jdbc.update(MARK, event.id()) == 0) {
        return;
      }
      switch (work) {
        case "count" -> jdbc.update(COUNT, 1, sequence % 10);
        case "count-or-fail" -> jdbc.update(COUNT, sequence % 101 == 0 ? 0 : 1, sequence % 10);
        case "read-and-insert" -> {
          jdbc.queryForList(READ, Long.class, event.payload().customer());
          jdbc.update(INSERT, invoice(event));
        }
        default -> jdbc.update(INSERT, invoice(event));
      }
      if (work.equals("insert-and-emit")) {
        jdbc.update(EMIT, emitted(record, event));
      }
    });
    handled.increment();
  }

  /** One transaction per poll: one statement for the marks, and a JDBC batch for each table. */
  private void applyAll(List<ConsumerRecord<String, byte[]>> records) {
    List<Event> batch = records.stream().map(this::read).toList();
    Object ids = batch.stream().map(Event::id).toArray(String[]::new);
    transactions.executeWithoutResult(_ -> {
      var fresh = new HashSet<>(jdbc.queryForList(MARK_ALL, String.class, ids));
      List<Object[]> invoices = new ArrayList<>();
      List<Object[]> emits = new ArrayList<>();
      for (int index = 0; index < batch.size(); index++) {
        Event event = batch.get(index);
        if (!fresh.remove(event.id())) {
          continue;
        }
        invoices.add(invoice(event));
        if (work.equals("insert-and-emit")) {
          emits.add(emitted(records.get(index), event));
        }
      }
      jdbc.batchUpdate(INSERT, invoices);
      jdbc.batchUpdate(EMIT, emits);
    });
    handled.add(batch.size());
  }

  /** As berth does: the mark is read first, and no connection is held during the request. */
  void call(ConsumerRecord<String, byte[]> record) {
    Event event = read(record);
    boolean hasInbox = work.equals("call");
    if (hasInbox && !jdbc.queryForList(IS_MARKED, event.id()).isEmpty()) {
      return;
    }
    post(URI.create(url + event.payload().sequence()));
    if (hasInbox) {
      jdbc.update(MARK, event.id());
    }
    handled.increment();
  }

  /** It keeps connections, and on a blocked thread costs less than {@code HttpClient}. */
  private static void post(URI target) {
    try {
      var request = (HttpURLConnection) target.toURL().openConnection();
      request.setRequestMethod("POST");
      request.getInputStream().close();
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  /** Debezium's router sends the payload alone, with the id as a header. */
  private Event read(ConsumerRecord<String, byte[]> record) {
    var id = record.headers().lastHeader("id");
    if (id == null) {
      return events.<Event>readValue(record.value()).checked();
    }
    Event.Order order = orders.readValue(record.value());
    return new Event(new String(id.value(), StandardCharsets.UTF_8), "bench.order.placed", order)
        .checked();
  }

  private static Object[] invoice(Event event) {
    Event.Order order = event.payload();
    return new Object[] {(long) order.customer(), order.sequence(), order.totalCents()};
  }

  /** The order is cut out of the record, which is cheaper than writing it as JSON again. */
  private static Object[] emitted(ConsumerRecord<String, byte[]> record, Event event) {
    String json = new String(record.value(), StandardCharsets.UTF_8);
    String order = json.substring(json.indexOf("{\"orderId\""), json.lastIndexOf("\"},") + 2);
    return new Object[] {record.key(), order, event.id(), event.id()};
  }
}
