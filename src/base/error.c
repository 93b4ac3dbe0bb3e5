#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void idm_describe(idm_error *error, const char *format, ...) {
    if (!error) return;
    idm_error described;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(described.message, sizeof described.message, format, arguments);
    va_end(arguments);
    for (char *c = described.message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f) *c = '?';
    *error = described;
}
