#include "cli/terminal.h"

#include <errno.h>

#include "base/files.h"
#include "config/settings.h"

void idm_warn(const char *text) { fprintf(stderr, "idembed: warning: %s\n", text); }

void idm_note(const char *text) { fprintf(stderr, "idembed: note: %s\n", text); }

void idm_put_text(const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        const bool is_c1_control = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        putchar(*c < ' ' || *c == 0x7f || is_c1_control ? '?' : *c);
        c += is_c1_control;
    }
}

void idm_put_setting(const json_t *value) {
    json_t *text = idm_setting_as_text(value);
    idm_put_text(text ? json_string_value(text) : "?");
    json_decref(text);
}

void idm_put_json(const json_t *json) {
    if (json_dumpf(json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII) == 0) putchar('\n');
}

int idm_text_width(const char *text) {
    int count = 0;
    for (; *text; text++) count += (*text & 0xc0) != 0x80;
    return count;
}

idm_status idm_finish_stdout(idm_error *error) {
    if ((fflush(stdout) == 0 && !ferror(stdout)) || errno == EPIPE) return IDM_OK;
    return idm_written(errno ? errno : EIO, "standard output", error);
}
