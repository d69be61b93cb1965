// Settings, emits and requests.

#include "internal.h"

typedef handler_tuple2_string_string_t pair;

const char *berth_config(const char *name) {
  handler_string_t key = berth_lend(name);
  handler_string_t value;
  return berth_handler_config_get(&key, &value) ? berth_adopt_text(value) : nullptr;
}

const char *berth_emit_draft(berth_draft draft) {
  pair attributes[2];
  size_t count = 0;
  if (draft.tenant_id) {
    attributes[count++] = (pair){berth_lend("tenant-id"), berth_lend(draft.tenant_id)};
  }
  if (draft.correlation_id) {
    attributes[count++] = (pair){berth_lend("correlation-id"), berth_lend(draft.correlation_id)};
  }
  handler_string_t payload = berth_lend(draft.payload);
  berth_handler_outbox_draft_t event = {
      .event_type = berth_lend(draft.type),
      .version = draft.version ? draft.version : 1,
      .payload = {payload.ptr, payload.len},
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
  while (request.headers && request.headers[2 * count]) {
    count++;
  }
  pair *headers = berth_allocate(count * sizeof *headers);
  for (size_t index = 0; index < count; index++) {
    const char *const *header = request.headers + (2 * index);
    headers[index] = (pair){berth_lend(header[0]), berth_lend(header[1])};
  }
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
