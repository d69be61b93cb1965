// The conformance suite's handler: ../conformance.json has its acts. It also does the benchmark's
// stateless work.

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "berth.h"
#include "handler.h"

BERTH_HANDLER("conformance", "t", "bench.order.placed");

static const char INSERT[] = "insert into things values ($1, $2, $3, $4, $5, $6, $7)";
static volatile unsigned calls;

static int64_t integer(berth_json object, const char *name) {
  int64_t value = 0;
  return berth_as_integer(berth_field(object, name), &value) ? value : 0;
}

static const char *shown(const char *text) { return text ? text : "-"; }

static void describe(const berth_event *event, const char *text, int64_t number) {
  printf("%s %s %u %s %u\n", event->id, event->type, event->version, event->occurred_at,
         event->attempt);
  printf("%s %s %s %s\n", shown(event->key), shown(event->correlation_id), shown(event->tenant_id),
         shown(berth_config("greeting")));
  berth_handler_delivery_source_t source;
  berth_handler_delivery_current(&source);
  printf("%s %" PRId64 " %u %s\n", text, number, source.max_attempts,
         shown(berth_attribute("causation-id")));
}

static void insert_and_copy(const char *id, berth_json payload) {
  berth_bytes bytes = {(const uint8_t[]){0, 255}, 2};
  berth_execute(INSERT, id, true, berth_field(payload, "long"), 0.5, berth_field(payload, "text"),
                bytes, nullptr);
  berth_rows rows = berth_query("select * from things where id = $1", id);
  berth_rows copied =
      berth_query(INSERT, "copy", berth_cell(&rows, 0, "flag"), berth_cell(&rows, 0, "number"),
                  berth_cell(&rows, 0, "ratio"), berth_cell(&rows, 0, "words"),
                  berth_cell(&rows, 0, "bytes"), berth_cell(&rows, 0, "missing"));
  printf("%" PRIu64 "\n", copied.affected);
}

static int fetch(const char *text) {
  const char *const headers[] = {"x-asked", "yes", nullptr};
  berth_response response =
      berth_fetch(.url = berth_config("url"), .headers = headers, .body = text);
  if (!response.status) {
    return berth_retry("HTTP_FAILED", "%s", response.error);
  }
  const char *answered = nullptr;
  for (const char *const *header = response.headers; *header; header += 2) {
    answered = strcmp(header[0], "x-answered") == 0 ? header[1] : answered;
  }
  printf("%d %s %s\n", response.status, shown(answered), (const char *)response.body.start);
  return 0;
}

static unsigned recurse(unsigned depth) {
  unsigned (*volatile again)(unsigned) = recurse;
  return again(depth + 1) + calls;
}

static int perform(const berth_event *event) {
  const char *act = shown(berth_as_text(berth_field(event->payload, "act")));
  const char *text = berth_as_text(berth_field(event->payload, "text"));
  int64_t number = integer(event->payload, "long");
  if (strcmp(act, "describe") == 0) {
    describe(event, text, number);
  } else if (strcmp(act, "retry") == 0) {
    return berth_after(1500, berth_retry("MINE", "%s", text));
  } else if (strcmp(act, "reject") == 0) {
    // Not returned, and it counts all the same.
    berth_reject("MINE", "half of a character: %.3s", text);
  } else if (strcmp(act, "wait") == 0) {
    return berth_after(1500, berth_wait("MINE", "%s", text));
  } else if (strcmp(act, "error") == 0) {
    return 1;
  } else if (strcmp(act, "crash") == 0) {
    (void)fprintf(stderr, "%s\n", text);
    assert(!text);
  } else if (strcmp(act, "sql") == 0) {
    insert_and_copy(event->id, event->payload);
  } else if (strcmp(act, "read") == 0) {
    berth_rows rows = berth_query(text);
    berth_cell(&rows, 0, "id");
  } else if (strcmp(act, "swallow") == 0) {
    berth_query("insert into things (id) values ($1)", text);
  } else if (strcmp(act, "emit") == 0) {
    berth_emit(.type = "plain", .payload = berth_format("{\"text\": %s, \"long\": %" PRId64 "}",
                                                        berth_quote(text), number));
    berth_emit(.type = "full", .payload = berth_quote(text), .key = "other", .version = 2,
               .tenant_id = "theirs", .delay_ms = 1500);
  } else if (strcmp(act, "bytes") == 0) {
    const char *const attributes[] = {"header.unit", text, nullptr};
    berth_emit(.type = "raw", .payload = "\0\377", .payload_length = 2, .attributes = attributes);
  } else if (strcmp(act, "fetch") == 0) {
    return fetch(text);
  } else if (strcmp(act, "sleep") == 0) {
    usleep(number * 1000);
  } else if (strcmp(act, "spin") == 0) {
    while (calls) {
    }
  } else if (strcmp(act, "recurse") == 0) {
    recurse(0);
  } else if (strcmp(act, "allocate") == 0) {
    berth_allocate(1U << 30U);
  } else {
    printf("%s by c, call %u\n", event->id, calls);
  }
  return 0;
}

int berth_handle(const berth_event *event) {
  calls += 1;
  if (strcmp(event->type, "t") == 0) {
    return perform(event);
  }
  berth_json lines = berth_field(event->payload, "lines");
  int64_t total = 0;
  for (berth_json line = {}; berth_next(lines, &line);) {
    total += integer(line, "quantity") * integer(line, "cents");
  }
  return total > 0 && total == integer(event->payload, "totalCents")
             ? 0
             : berth_reject("BAD_TOTAL", "no");
}
