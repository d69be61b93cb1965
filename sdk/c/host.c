// Settings, attributes, emits and requests.

#include "internal.h"

typedef handler_tuple2_string_string_t pair;

const char *berth_config(const char *name) {
  handler_string_t key = berth_lend(name);
  handler_string_t value;
  return berth_handler_config_get(&key, &value) ? berth_adopt_text(value) : nullptr;
}

const char *berth_attribute(const char *name) {
  handler_string_t key = berth_lend(name);
  handler_string_t value;
  return berth_handler_delivery_attribute(&key, &value) ? berth_adopt_text(value) : nullptr;
}

// From names and values in turn, with room for `spare` more.
static pair *lend_pairs(const char *const *texts, size_t spare, size_t *count) {
  *count = 0;
  while (texts && texts[2 * *count]) {
    *count += 1;
  }
  pair *pairs = berth_allocate((*count + spare) * sizeof *pairs);
  for (size_t index = 0; index < *count; index++) {
    pairs[index] = (pair){berth_lend(texts[2 * index]), berth_lend(texts[(2 * index) + 1])};
  }
  return pairs;
}

const char *berth_emit_draft(berth_draft draft) {
  size_t count = 0;
  pair *attributes = lend_pairs(draft.attributes, 2, &count);
  if (draft.tenant_id) {
    attributes[count++] = (pair){berth_lend("tenant-id"), berth_lend(draft.tenant_id)};
  }
  if (draft.correlation_id) {
    attributes[count++] = (pair){berth_lend("correlation-id"), berth_lend(draft.correlation_id)};
  }
  size_t length = draft.payload_length ? draft.payload_length : berth_lend(draft.payload).len;
  berth_handler_outbox_draft_t event = {
      .event_type = berth_lend(draft.type),
      .version = draft.version ? draft.version : 1,
      .payload = {(uint8_t *)draft.payload, length},
      .key = {draft.key != nullptr, berth_lend(draft.key)},
      .attributes = {attributes, count},
  };
  handler_string_t id;
  handler_failure_t failure;
  if (draft.delay_ms ? berth_handler_outbox_schedule(&event, draft.delay_ms, &id, &failure)
                     : berth_handler_outbox_emit(&event, &id, &failure)) {
    return berth_adopt_text(id);
  }
  berth_fail_as(failure);
  return nullptr;
}

berth_response berth_send(berth_request request) {
  size_t count = 0;
  pair *headers = lend_pairs(request.headers, 0, &count);
  const char *usual_method = request.body ? "POST" : "GET";
  size_t length = request.body_length ? request.body_length : berth_lend(request.body).len;
  berth_handler_http_request_t outgoing = {
      .method = berth_lend(request.method ? request.method : usual_method),
      .url = berth_lend(request.url),
      .headers = {headers, count},
      .body = {(uint8_t *)request.body, length},
      .timeout_ms = {request.timeout_ms != 0, request.timeout_ms},
  };
  berth_handler_http_response_t incoming;
  handler_failure_t failure;
  if (!berth_handler_http_send(&outgoing, &incoming, &failure)) {
    static const char *const none[] = {nullptr};
    handler_string_free(&failure.code);
    return (berth_response){.error = berth_adopt_text(failure.message), .headers = none};
  }

  count = incoming.headers.len;
  const char **texts = (const char **)berth_allocate(((2 * count) + 1) * sizeof *texts);
  for (size_t index = 0; index < count; index++) {
    texts[2 * index] = berth_adopt_text(incoming.headers.ptr[index].f0);
    texts[(2 * index) + 1] = berth_adopt_text(incoming.headers.ptr[index].f1);
  }
  texts[2 * count] = nullptr;
  berth_adopt_list(incoming.headers.ptr, count);
  const char *body = berth_adopt(incoming.body.ptr, incoming.body.len);
  return (berth_response){incoming.status,
                          nullptr,
                          texts,
                          {(const uint8_t *)body, incoming.body.len},
                          berth_json_in(body, incoming.body.len)};
}
