#include "tools/report/html.h"

#include <math.h>
#include <string.h>

void idm_html_text(FILE *out, const char *text) {
    if (!text) text = "–";
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        const bool is_c1_control = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        if (strchr("&<>\"'", *c))
            fprintf(out, "&#%d;", *c);
        else
            fputc(*c < ' ' || *c == 0x7f || is_c1_control ? '?' : *c, out);
        c += is_c1_control;
    }
}

void idm_html_words(FILE *out, const char *key) {
    char words[64];
    snprintf(words, sizeof words, "%s", key);
    for (char *c = words; *c; c++)
        if (*c == '_' || *c & 0x80) *c = ' ';
    idm_html_text(out, words);
}

void idm_html_number(FILE *out, const char *format, double value) {
    fputs("<td class=\"n\">", out);
    if (isfinite(value))
        fprintf(out, format, value);
    else
        idm_html_text(out, NULL);
    fputs("</td>", out);
}

const char *idm_html_colour(int64_t index) {
    static const char *const colours[IDM_COLOUR_COUNT] = {
        "#1f6fb5", "#e07b1a", "#1e9670", "#c8384a", "#8160b8",
        "#8a5a3c", "#d870b8", "#38b2d0", "#a5a31c", "#27364b"};
    return index < 0 ? "#999999" : colours[index % IDM_COLOUR_COUNT];
}

void idm_html_swatch(FILE *out, int64_t colour) {
    fprintf(out, "<i style=\"background:%s\"></i>", idm_html_colour(colour));
}

void idm_html_run(FILE *out, const idm_report_run *run) {
    fprintf(out, "%s ", run->tag);
    idm_html_text(out, run->name);
}

void idm_html_begin_group(FILE *out, const idm_group *group) {
    fputs(group->is_part ? "<tr class=\"part\"><td>" : "<tr><td class=\"whole\">", out);
    if (!group->is_part) idm_html_swatch(out, group->runs[0]->group - 1);
    fprintf(out, "%s</td>", group->name);
}

bool idm_report_has(const idm_report *report, idm_metric metric) {
    for (int64_t i = 0; i < report->run_count; i++)
        if (report->runs[i].series[metric].count > 0) return true;
    return false;
}
