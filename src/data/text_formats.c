#include "data/text_formats.h"

#include "base/spelling.h"

static bool is_json_object(idm_span line) {
    if (!idm_starts_with(line, "{")) return false;
    const idm_span rest = idm_trim(idm_span_after(line, 1));
    const char *end = rest.text + rest.length;
    const char *closing =
        idm_starts_with(rest, "\"") ? idm_closing_quote(rest.text + 1, end) : NULL;
    return closing && idm_starts_with(idm_trim((idm_span){closing + 1, end - closing - 1}), ":");
}

/* A label, and then only pairs such as 3:0.5, or libffm's 1:3:0.5. */
static bool is_libsvm(idm_span line) {
    int64_t words = 0;
    for (int64_t at = 0; at < line.length && line.text[at] != '#'; words++) {
        if (idm_starts_with(idm_span_after(line, at), "qid:")) at += 3;
        bool pair = false;
        for (; at < line.length && line.text[at] != ' ' && line.text[at] != '\t'; at++) {
            if (!idm_is_digit(line.text[at]) && !strchr("+-.eE:", line.text[at])) return false;
            pair |= line.text[at] == ':';
        }
        if (pair != (words > 0)) return false;
        while (at < line.length && (line.text[at] == ' ' || line.text[at] == '\t')) at++;
    }
    return words > 1;
}

const char *idm_foreign_format(idm_span line) {
    line = idm_trim(line);
    if (is_json_object(line)) return "JSON Lines";
    if (line.length == 1 && (*line.text == '[' || *line.text == '{')) return "JSON";
    if (idm_starts_with(line, "[") && is_json_object(idm_trim(idm_span_after(line, 1))))
        return "JSON";
    return is_libsvm(line) ? "libsvm" : NULL;
}
