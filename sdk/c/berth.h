// Write a berth handler in C23: name it with BERTH_HANDLER, and define berth_handle.
//
// Whatever these functions return is freed when berth_handle returns. Text is UTF-8 and ends in
// NUL. "handler.h" has the raw bindings, with the record's topic, offset and headers.
#ifndef BERTH_H
#define BERTH_H

#include <stddef.h>
#include <stdint.h>

// A JSON value, as the text that it spans. `start` is NULL for one that is missing.
typedef struct {
  const char *start, *end;
} berth_json;

typedef struct {
  const uint8_t *start;
  size_t length;
} berth_bytes;

typedef struct {
  const char *id, *type;
  uint32_t version;
  // RFC 3339, as the publisher wrote it.
  const char *occurred_at;
  berth_json payload;
  // NULL where the event has none.
  const char *key, *correlation_id, *tenant_id;
  // 1 on the first try.
  uint32_t attempt;
} berth_event;

// The handler's name, which is the same in every version, and its event types.
#define BERTH_HANDLER(name, ...) const char *const berth_identity[] = {name, __VA_ARGS__, nullptr}
extern const char *const berth_identity[];

// Returns 0, or one of the failures below. Any other number is retried, with the code UNHANDLED.
int berth_handle(const berth_event *event);

// Each of these fails the event, whether or not its result is returned. A code goes into logs: up
// to 64 of A-Za-z0-9_.:-. The message is shown only where asked for.

// Spends an attempt.
[[gnu::format(printf, 2, 3)]] int berth_retry(const char *code, const char *format, ...);
// Makes the event a dead letter at once.
[[gnu::format(printf, 2, 3)]] int berth_reject(const char *code, const char *format, ...);
// For a dependency that is down: spends no attempt.
[[gnu::format(printf, 2, 3)]] int berth_wait(const char *code, const char *format, ...);
// Replaces the delay before the next try: `return berth_after(500, berth_wait(...))`.
int berth_after(uint32_t delay_ms, int failure);

// A value of the context's `config` table, or NULL.
const char *berth_config(const char *name);
// A field of the current event beyond `berth_event`, such as "causation-id", or NULL.
const char *berth_attribute(const char *name);
void *berth_allocate(size_t bytes);
[[gnu::format(printf, 1, 2)]] const char *berth_format(const char *format, ...);

// JSON. A value that is missing or of another type gives a missing one, false or NULL.

berth_json berth_field(berth_json object, const char *name);
// `for (berth_json item = {}; berth_next(array, &item);)`
bool berth_next(berth_json array, berth_json *item);
[[nodiscard]] bool berth_as_integer(berth_json value, int64_t *integer);
[[nodiscard]] bool berth_as_real(berth_json value, double *real);
[[nodiscard]] bool berth_as_boolean(berth_json value, bool *boolean);
// NULL also for text with a NUL or half of a surrogate pair in it.
const char *berth_as_text(berth_json value);
// The text as a JSON string, or `null` for NULL.
const char *berth_quote(const char *text);

// Events that leave if and only if the current one's transaction commits.

typedef struct {
  const char *type;
  // JSON text, or with `payload_length`, any bytes for a format that carries them.
  const char *payload;
  // If NULL, the route's, or else the current event's.
  const char *key;
  // If 0, it is 1.
  uint32_t version;
  // If not 0, the event leaves after this delay.
  uint64_t delay_ms;
  // If not NULL, these replace the current event's.
  const char *tenant_id, *correlation_id;
  size_t payload_length;
  // Fields of the type's format: a name and a value each, and then NULL.
  const char *const *attributes;
} berth_draft;

// `berth_emit(.type = "a.b", .payload = "{}")`. Returns the new id, or fails the event and returns
// NULL.
#define berth_emit(...) berth_emit_draft((berth_draft){__VA_ARGS__})
const char *berth_emit_draft(berth_draft draft);

// The context's database, inside the current event's transaction. Any error fails the event.

typedef enum {
  BERTH_NULL,
  BERTH_BOOLEAN,
  BERTH_INTEGER,
  BERTH_REAL,
  BERTH_TEXT,
  BERTH_BLOB
} berth_kind;

// Only the field of its kind is set.
typedef struct {
  berth_kind kind;
  bool boolean;
  int64_t integer;
  double real;
  const char *text;
  berth_bytes blob;
} berth_value;

typedef struct {
  size_t count;
  // How many rows the statement changed.
  uint64_t affected;
  size_t width;
  const char **columns;
  berth_value *cells;
} berth_rows;

// `berth_execute("insert into t values ($1, $2)", id, cents)`, with up to 32 numbers, strings,
// booleans, nullptr, berth_bytes, berth_json or berth_value. It queues the statement.
#define berth_execute(statement, ...) berth_execute_values(statement, BERTH_VALUES(__VA_ARGS__))
// The same, but it runs after every queued statement, and waits for its result.
#define berth_query(statement, ...) berth_query_values(statement, BERTH_VALUES(__VA_ARGS__))
void berth_execute_values(const char *statement, const berth_value *params, size_t count);
berth_rows berth_query_values(const char *statement, const berth_value *params, size_t count);
// Fails the event if there is no such row, or not exactly one such column.
berth_value berth_cell(const berth_rows *rows, size_t row, const char *column);

// Requests to the origins that the context lists.

typedef struct {
  // If NULL, it is GET, or POST with a body.
  const char *method;
  const char *url;
  // Names and values in turn, up to a NULL.
  const char *const *headers;
  const char *body;
  // If 0, that of the text in `body`.
  size_t body_length;
  // If not 0, for the whole exchange.
  uint32_t timeout_ms;
} berth_request;

typedef struct {
  // 0 if there was no response, and then `error` says why.
  int status;
  const char *error;
  // Names, in lower case, and values in turn, up to a NULL.
  const char *const *headers;
  berth_bytes body;
  // The body, for reading as JSON.
  berth_json json;
} berth_response;

// `berth_fetch(.url = "https://api.example/rates")`
#define berth_fetch(...) berth_send((berth_request){__VA_ARGS__})
[[nodiscard]] berth_response berth_send(berth_request request);

// The rest turns plain values into parameters.

berth_value berth_of_boolean(bool boolean);
berth_value berth_of_integer(int64_t integer);
berth_value berth_of_unsigned(uint64_t integer);
berth_value berth_of_real(double real);
berth_value berth_of_text(const char *text);
berth_value berth_of_bytes(berth_bytes bytes);
berth_value berth_of_json(berth_json json);
berth_value berth_of_value(berth_value value);

#define BERTH_VALUE(it)                                                                            \
  _Generic((it),                                                                                   \
      bool: berth_of_boolean,                                                                      \
      unsigned long long: berth_of_unsigned,                                                       \
      float: berth_of_real,                                                                        \
      double: berth_of_real,                                                                       \
      char *: berth_of_text,                                                                       \
      const char *: berth_of_text,                                                                 \
      void *: berth_of_text,                                                                       \
      nullptr_t: berth_of_text,                                                                    \
      berth_bytes: berth_of_bytes,                                                                 \
      berth_json: berth_of_json,                                                                   \
      berth_value: berth_of_value,                                                                 \
      default: berth_of_integer)(it)
#define BERTH_PARENTHESES ()
#define BERTH_AGAIN() BERTH_EACH
#define BERTH_EACH(first, ...)                                                                     \
  BERTH_VALUE(first), __VA_OPT__(BERTH_AGAIN BERTH_PARENTHESES(__VA_ARGS__))
#define BERTH_SCAN(...) __VA_ARGS__
#define BERTH_SCAN_4(...) BERTH_SCAN(BERTH_SCAN(BERTH_SCAN(__VA_ARGS__)))
#define BERTH_SCAN_13(...) BERTH_SCAN_4(BERTH_SCAN_4(BERTH_SCAN_4(__VA_ARGS__)))
#define BERTH_SCAN_40(...) BERTH_SCAN_13(BERTH_SCAN_13(BERTH_SCAN_13(__VA_ARGS__)))
#define BERTH_ARRAY(...)                                                                           \
  (berth_value[]) {                                                                                \
    __VA_OPT__(BERTH_SCAN_40(BERTH_EACH(__VA_ARGS__))) {}                                          \
  }
#define BERTH_VALUES(...)                                                                          \
  BERTH_ARRAY(__VA_ARGS__), (sizeof BERTH_ARRAY(__VA_ARGS__) / sizeof(berth_value)) - 1

#endif
