// The component's exports, around berth_handle, and the failure that a call ends with.

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

static bool has_failed;
static handler_failure_t failure;

void exports_handler_name(handler_string_t *ret) { handler_string_dup(ret, berth_identity[0]); }

void exports_handler_subscriptions(handler_list_string_t *ret) {
  const char *const *types = berth_identity + 1;
  size_t count = 1;
  while (types[count]) {
    count++;
  }
  *ret = (handler_list_string_t){calloc(count, sizeof *ret->ptr), count};
  for (size_t index = 0; index < count; index++) {
    handler_string_dup(&ret->ptr[index], types[index]);
  }
}

static const char *optional(handler_option_string_t text) {
  return text.is_some ? berth_adopt_text(text.val) : nullptr;
}

bool exports_handler_handle(handler_envelope_t *event, handler_failure_t *err) {
  const char *payload = berth_adopt(event->payload.ptr, event->payload.len);
  has_failed = false;
  int status = berth_handle(&(berth_event){
      .id = berth_adopt_text(event->id),
      .type = berth_adopt_text(event->event_type),
      .version = event->version,
      .occurred_at = berth_adopt_text(event->occurred_at),
      .payload = berth_json_in(payload, event->payload.len),
      .key = optional(event->key),
      .correlation_id = optional(event->correlation_id),
      .tenant_id = optional(event->tenant_id),
      .attempt = event->attempt,
  });
  if (status != 0) {
    berth_retry("UNHANDLED", "berth_handle returned %d", status);
  }
  // What is buffered would otherwise be logged with a later event.
  (void)fflush(stdout);
  berth_free_all();
  *err = failure;
  return !has_failed;
}

// The first failure stands. The bindings free its strings.
void berth_fail_as(handler_failure_t next) {
  if (has_failed) {
    berth_handler_types_failure_free(&next);
  } else {
    failure = next;
    has_failed = true;
  }
}

// `%.20s` may cut a character in half, and text that is not UTF-8 is a trap.
static void mend_utf8(handler_string_t text) {
  (void)setlocale(LC_CTYPE, "C.UTF-8");
  for (size_t at = 0; at < text.len;) {
    int length = mblen((const char *)text.ptr + at, text.len - at);
    if (length < 1) {
      text.ptr[at] = '?';
    }
    at += length < 1 ? 1 : length;
  }
}

static int fail(uint8_t kind, const char *code, const char *message) {
  handler_failure_t next = {.kind = kind};
  handler_string_dup(&next.code, code);
  handler_string_dup(&next.message, message);
  mend_utf8(next.message);
  berth_fail_as(next);
  return -1;
}

#define DEFINE_FAILURE(name, kind)                                                                 \
  int name(const char *code, const char *format, ...) {                                            \
    va_list values;                                                                                \
    va_start(values, format);                                                                      \
    const char *message = berth_format_list(format, values);                                       \
    va_end(values);                                                                                \
    return fail(BERTH_HANDLER_TYPES_FAILURE_KIND_##kind, code, message);                           \
  }

DEFINE_FAILURE(berth_retry, RETRY)
DEFINE_FAILURE(berth_reject, REJECT)
DEFINE_FAILURE(berth_wait, WAIT)

int berth_after(uint32_t delay_ms, int status) {
  failure.retry_after_ms = (handler_option_u32_t){true, delay_ms};
  return status;
}
