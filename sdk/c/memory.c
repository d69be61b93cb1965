// Memory that lasts until berth_handle returns.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static void **owned;
static size_t owned_count, owned_room;

static void *resize(void *block, size_t bytes) {
  void *resized = realloc(block, bytes ? bytes : 1);
  if (!resized) {
    abort();
  }
  return resized;
}

static void *own(void *block) {
  if (owned_count == owned_room) {
    owned_room = (2 * owned_room) + 32;
    owned = (void **)resize((void *)owned, owned_room * sizeof *owned);
  }
  return owned[owned_count++] = block;
}

void berth_free_all(void) {
  while (owned_count > 0) {
    free(owned[--owned_count]);
  }
}

void *berth_allocate(size_t bytes) { return own(resize(nullptr, bytes)); }

const char *berth_adopt(uint8_t *bytes, size_t length) {
  // The bindings allocate nothing for an empty list.
  if (length == 0) {
    return "";
  }
  char *text = own(resize(bytes, length + 1));
  text[length] = '\0';
  return text;
}

const char *berth_adopt_text(handler_string_t text) { return berth_adopt(text.ptr, text.len); }

void berth_adopt_list(void *items, size_t count) {
  if (count > 0) {
    own(items);
  }
}

handler_string_t berth_lend(const char *text) {
  return (handler_string_t){(uint8_t *)text, text ? strlen(text) : 0};
}

const char *berth_format_list(const char *format, va_list values) {
  char *text = nullptr;
  if (vasprintf(&text, format, values) < 0) {
    abort();
  }
  return own(text);
}

const char *berth_format(const char *format, ...) {
  va_list values;
  va_start(values, format);
  const char *text = berth_format_list(format, values);
  va_end(values);
  return text;
}
