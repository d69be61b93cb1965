// Statements, their parameters and their rows.

#include <inttypes.h>
#include <string.h>

#include "internal.h"

typedef berth_handler_sql_value_t wire_value;

berth_value berth_of_boolean(bool boolean) {
  return (berth_value){.kind = BERTH_BOOLEAN, .boolean = boolean};
}
berth_value berth_of_integer(int64_t integer) {
  return (berth_value){.kind = BERTH_INTEGER, .integer = integer};
}
berth_value berth_of_real(double real) { return (berth_value){.kind = BERTH_REAL, .real = real}; }
berth_value berth_of_bytes(berth_bytes bytes) {
  return (berth_value){.kind = BERTH_BLOB, .blob = bytes};
}
berth_value berth_of_value(berth_value value) { return value; }

berth_value berth_of_text(const char *text) {
  return (berth_value){.kind = text ? BERTH_TEXT : BERTH_NULL, .text = text};
}

// Past a bigint, as text: a numeric column takes it, and any other refuses it.
berth_value berth_of_unsigned(uint64_t integer) {
  return integer <= INT64_MAX ? berth_of_integer((int64_t)integer)
                              : berth_of_text(berth_format("%" PRIu64, integer));
}

// Only an array or an object goes as JSON text, and a whole number that is past a bigint.
berth_value berth_of_json(berth_json json) {
  berth_value value = {};
  if (!json.start || *json.start == 'n') {
    return value;
  }
  if (berth_as_boolean(json, &value.boolean)) {
    return berth_of_boolean(value.boolean);
  }
  if (berth_as_integer(json, &value.integer)) {
    return berth_of_integer(value.integer);
  }
  const char *text = berth_format("%.*s", (int)(json.end - json.start), json.start);
  if (strpbrk(text, ".eE") && berth_as_real(json, &value.real)) {
    return berth_of_real(value.real);
  }
  text = *text == '"' ? berth_as_text(json) : text;
  if (!text) {
    berth_reject("BAD_PAYLOAD", "a string has a NUL or half of a surrogate pair");
  }
  return berth_of_text(text);
}

static berth_handler_sql_list_value_t to_wire(const berth_value *params, size_t count) {
  wire_value *values = berth_allocate(count * sizeof *values);
  for (size_t index = 0; index < count; index++) {
    const berth_value *param = &params[index];
    wire_value *value = &values[index];
    // The kinds are in the order of the WIT's cases.
    *value = (wire_value){.tag = param->kind};
    switch (param->kind) {
    case BERTH_NULL:
      break;
    case BERTH_BOOLEAN:
      value->val.boolean = param->boolean;
      break;
    case BERTH_INTEGER:
      value->val.integer = param->integer;
      break;
    case BERTH_REAL:
      value->val.real = param->real;
      break;
    case BERTH_TEXT:
      value->val.text = berth_lend(param->text);
      break;
    case BERTH_BLOB:
      value->val.blob = (handler_list_u8_t){(uint8_t *)param->blob.start, param->blob.length};
      break;
    }
  }
  return (berth_handler_sql_list_value_t){values, count};
}

static berth_value from_wire(wire_value value) {
  switch (value.tag) {
  case BERTH_BOOLEAN:
    return berth_of_boolean(value.val.boolean);
  case BERTH_INTEGER:
    return berth_of_integer(value.val.integer);
  case BERTH_REAL:
    return berth_of_real(value.val.real);
  case BERTH_TEXT:
    return berth_of_text(berth_adopt_text(value.val.text));
  case BERTH_BLOB:
    berth_adopt_list(value.val.blob.ptr, value.val.blob.len);
    return berth_of_bytes((berth_bytes){value.val.blob.ptr, value.val.blob.len});
  default:
    return (berth_value){};
  }
}

void berth_execute_values(const char *statement, const berth_value *params, size_t count) {
  handler_string_t text = berth_lend(statement);
  berth_handler_sql_list_value_t values = to_wire(params, count);
  handler_failure_t failure;
  if (!berth_handler_sql_execute(&text, &values, &failure)) {
    berth_fail_as(failure);
  }
}

berth_rows berth_query_values(const char *statement, const berth_value *params, size_t count) {
  handler_string_t text = berth_lend(statement);
  berth_handler_sql_list_value_t values = to_wire(params, count);
  berth_handler_sql_rows_t answer;
  handler_failure_t failure;
  if (!berth_handler_sql_query(&text, &values, &answer, &failure)) {
    berth_fail_as(failure);
    return (berth_rows){};
  }
  berth_rows rows = {
      .count = answer.values.len, .affected = answer.affected, .width = answer.columns.len};
  rows.columns = (const char **)berth_allocate(rows.width * sizeof *rows.columns);
  rows.cells = berth_allocate(rows.count * rows.width * sizeof *rows.cells);
  for (size_t column = 0; column < rows.width; column++) {
    rows.columns[column] = berth_adopt_text(answer.columns.ptr[column]);
  }
  for (size_t row = 0; row < rows.count; row++) {
    for (size_t column = 0; column < rows.width; column++) {
      rows.cells[(row * rows.width) + column] = from_wire(answer.values.ptr[row].ptr[column]);
    }
    berth_adopt_list(answer.values.ptr[row].ptr, rows.width);
  }
  berth_adopt_list(answer.columns.ptr, rows.width);
  berth_adopt_list(answer.values.ptr, rows.count);
  return rows;
}

berth_value berth_cell(const berth_rows *rows, size_t row, const char *column) {
  berth_value cell = {};
  size_t matches = 0;
  for (size_t index = 0; row < rows->count && index < rows->width; index++) {
    if (strcmp(rows->columns[index], column) == 0) {
      cell = rows->cells[(row * rows->width) + index];
      matches += 1;
    }
  }
  if (matches != 1) {
    berth_retry("UNHANDLED", "row %zu has %zu columns named `%s`", row, matches, column);
  }
  return cell;
}
