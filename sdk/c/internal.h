// What the wrapper's files share.
#ifndef BERTH_INTERNAL_H
#define BERTH_INTERNAL_H

#include <stdarg.h>

#include "berth.h"
#include "handler.h"

// Takes over bytes that the host allocated, and ends them with a NUL.
const char *berth_adopt(uint8_t *bytes, size_t length);
const char *berth_adopt_text(handler_string_t text);
// The same for the items of a list.
void berth_adopt_list(void *items, size_t count);
// Without a BOM or the space around it. Missing if there is nothing else.
berth_json berth_json_in(const char *text, size_t length);
// NULL is empty.
handler_string_t berth_lend(const char *text);
const char *berth_format_list(const char *format, va_list values);
void berth_free_all(void);
void berth_fail_as(handler_failure_t failure);

#endif
