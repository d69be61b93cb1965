// Reads JSON where it lies, with no tree. It stays within bounds on any bytes, and does not
// validate.

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static const char ESCAPES[] = "\"\\/bfnrt";
static const char ESCAPED[] = "\"\\/\b\f\n\r\t";

static bool is_separator(char c) { return (unsigned char)c <= ' ' || c == ',' || c == ':'; }

static const char *skip_separators(const char *at, const char *end) {
  while (at < end && is_separator(*at)) {
    at++;
  }
  return at;
}

static const char *skip_string(const char *at, const char *end) {
  for (at++; at < end; at++) {
    if (*at == '"') {
      return at + 1;
    }
    at += *at == '\\';
  }
  return end;
}

static const char *skip_value(const char *at, const char *end) {
  if (*at == '"') {
    return skip_string(at, end);
  }
  if (*at != '{' && *at != '[') {
    while (at < end && !is_separator(*at) && *at != '}' && *at != ']') {
      at++;
    }
    return at;
  }
  size_t depth = 0;
  do {
    depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    at = *at == '"' ? skip_string(at, end) : at + 1;
  } while (depth > 0 && at < end);
  return at;
}

berth_json berth_json_in(const char *text, size_t length) {
  const char *end = text + length;
  const char *start = skip_separators(text + (strncmp(text, "\uFEFF", 3) == 0 ? 3 : 0), end);
  while (end > start && is_separator(end[-1])) {
    end--;
  }
  return (berth_json){start < end ? start : nullptr, end};
}

// In an object, names and values come in turn.
static bool advance(berth_json parent, char opening, berth_json *item) {
  const char *at = item->end;
  if (!item->start) {
    at = parent.start ? skip_separators(parent.start, parent.end) : parent.end;
    if (at == parent.end || *at != opening) {
      return false;
    }
    at++;
  }
  at = skip_separators(at, parent.end);
  if (at == parent.end || *at == '}' || *at == ']') {
    return false;
  }
  *item = (berth_json){at, skip_value(at, parent.end)};
  return true;
}

bool berth_next(berth_json array, berth_json *item) { return advance(array, '[', item); }

static bool is_exactly(const char *start, const char *end, const char *text) {
  size_t length = strlen(text);
  return start && end - start == (ptrdiff_t)length && memcmp(start, text, length) == 0;
}

static bool is_name(berth_json key, const char *name) {
  for (const char *at = key.start + 1; at < key.end - 1; at++) {
    if (*at == '\\') {
      const char *text = berth_as_text(key);
      return text && strcmp(text, name) == 0;
    }
  }
  return is_exactly(key.start + 1, key.end - 1, name);
}

berth_json berth_field(berth_json object, const char *name) {
  for (berth_json item = {}; advance(object, '{', &item);) {
    bool is_wanted = is_name(item, name);
    if (advance(object, '{', &item) && is_wanted) {
      return item;
    }
  }
  return (berth_json){};
}

static bool is_number(berth_json value) {
  return value.start && (*value.start == '-' || (*value.start >= '0' && *value.start <= '9'));
}

bool berth_as_integer(berth_json value, int64_t *integer) {
  char *end = nullptr;
  errno = 0;
  *integer = is_number(value) ? strtoll(value.start, &end, 10) : 0;
  return end && end == value.end && errno == 0;
}

bool berth_as_real(berth_json value, double *real) {
  char *end = nullptr;
  *real = is_number(value) ? strtod(value.start, &end) : 0;
  return end && end == value.end;
}

bool berth_as_boolean(berth_json value, bool *boolean) {
  *boolean = is_exactly(value.start, value.end, "true");
  return *boolean || is_exactly(value.start, value.end, "false");
}

// Reads `\uXXXX`, or returns 0.
static uint32_t read_unit(const char **at, const char *end) {
  if (end - *at < 6 || memcmp(*at, "\\u", 2) != 0) {
    return 0;
  }
  char digits[5] = {};
  memcpy(digits, *at + 2, 4);
  *at += 6;
  return strtoul(digits, nullptr, 16) & 0xffffU;
}

// The same for a whole character.
static uint32_t read_character(const char **at, const char *end) {
  uint32_t unit = read_unit(at, end);
  if (unit < 0xd800 || unit > 0xdfff) {
    return unit;
  }
  uint32_t low = read_unit(at, end);
  bool is_pair = unit < 0xdc00 && low >= 0xdc00 && low <= 0xdfff;
  return is_pair ? 0x10000 + ((unit - 0xd800) << 10U) + (low - 0xdc00) : 0;
}

static char *write_utf8(char *out, uint32_t character) {
  static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
  unsigned tail = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
  *out++ = (char)(leads[tail] | (character >> (6 * tail)));
  while (tail-- > 0) {
    *out++ = (char)(0x80U | ((character >> (6 * tail)) & 0x3fU));
  }
  return out;
}

const char *berth_as_text(berth_json value) {
  if (!value.start || value.end - value.start < 2 || *value.start != '"' || value.end[-1] != '"') {
    return nullptr;
  }
  char *text = berth_allocate(value.end - value.start);
  char *out = text;
  for (const char *at = value.start + 1, *end = value.end - 1; at < end;) {
    const char *escape = *at == '\\' ? memchr(ESCAPES, at[1], sizeof ESCAPES - 1) : nullptr;
    if (*at != '\\') {
      *out++ = *at++;
    } else if (escape) {
      *out++ = ESCAPED[escape - ESCAPES];
      at += 2;
    } else {
      uint32_t character = read_character(&at, end);
      if (character == 0) {
        return nullptr;
      }
      out = write_utf8(out, character);
    }
  }
  *out = '\0';
  return text;
}

const char *berth_quote(const char *text) {
  if (!text) {
    return "null";
  }
  char *quoted = berth_allocate((6 * strlen(text)) + 3);
  char *out = quoted;
  *out++ = '"';
  for (; *text; text++) {
    if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\') {
      out += snprintf(out, 7, "\\u%04x", *text);
    } else {
      *out++ = *text;
    }
  }
  memcpy(out, "\"", 2);
  return quoted;
}
