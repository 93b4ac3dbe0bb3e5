/* A list differs from text such as "Portland, OR" or "Ann Lee" in that its length varies, and in
 * that a value may stand anywhere in it. */
#include "tools/draft/lists.h"

#include <jansson.h>
#include <string.h>

#include "base/alloc.h"
#include "base/spelling.h"
#include "data/brackets.h"
#include "data/wide.h"
#include "kernels/common/random.h"

enum { MOST_CELLS = 512, LONGEST_CELL = 255, COUNTED_LENGTHS = 64, EVIDENCE = 20 };

static const char *const separators[] = {"^", ";", ",", " "};

/* Lists may be rare in their column, so plain and marked cells are drawn apart. */
enum { DRAWN_FORMS = IDM_FORM_MARKED + 1 };

struct idm_list_evidence {
    int64_t seen[IDM_FORM_COUNT];
    char *cells[DRAWN_FORMS][MOST_CELLS]; /* NULL where none has been drawn */
};

idm_cell_form idm_form_of(idm_span cell) {
    const idm_bracket_kind brackets = idm_find_brackets(cell, NULL).kind;
    if (brackets == IDM_LIST_OF_WORDS) return IDM_FORM_WORD_LIST;
    if (brackets != IDM_NO_LIST || idm_span_has(cell, '|')) return IDM_FORM_DEFAULT_LIST;
    if (strchr("[{(", *cell.text) && strchr("]})", cell.text[cell.length - 1]))
        return IDM_FORM_BRACKETED;
    for (int64_t i = 0; i < IDM_COUNT_OF(separators); i++)
        if (idm_span_has(cell, *separators[i])) return IDM_FORM_MARKED;
    return IDM_FORM_PLAIN;
}

idm_status idm_list_evidence_add(idm_list_evidence **evidence, idm_span cell, idm_cell_form form,
                                 idm_error *error) {
    if (!*evidence) *evidence = idm_calloc(1, sizeof **evidence);
    if (!*evidence) return idm_out_of_memory(error, "a column's values");
    const uint64_t seen = (uint64_t)(*evidence)->seen[form]++;
    const uint64_t slot = seen < MOST_CELLS ? seen : idm_below(idm_draw(0, seen), seen + 1);
    if ((int)form >= DRAWN_FORMS || slot >= MOST_CELLS) return IDM_OK;
    char **kept = &(*evidence)->cells[form][slot];
    free(*kept);
    *kept = strndup(cell.text, (size_t)idm_min(cell.length, LONGEST_CELL));
    return *kept ? IDM_OK : idm_out_of_memory(error, "a column's values");
}

void idm_list_evidence_destroy(idm_list_evidence *evidence) {
    if (!evidence) return;
    for (int form = 0; form < DRAWN_FORMS; form++)
        for (int i = 0; i < MOST_CELLS; i++) free(evidence->cells[form][i]);
    free(evidence);
}

/* What the drawn cells look like when they are cut at one separator. */
typedef struct cutting {
    json_t *firsts, *laters; /* how often each value stands first or alone, and further on */
    json_t *wholes;          /* the distinct cells that have several values */
    int64_t lists, values;   /* the number of such cells, and of their values */
    int64_t codes, spaced;   /* values such as 17 or item_3, and those with a space in or before */
    int64_t spaces;          /* inside those values */
    int64_t lengths[COUNTED_LENGTHS]; /* the number of cells with so many values */
    int64_t short_firsts; /* lists whose first value is not three bytes long, as in 12,500 */
    bool failed;
} cutting;

static void count_in(cutting *c, json_t *counts, idm_span value) {
    char key[LONGEST_CELL + 1] = "";
    memcpy(key, value.text, (size_t)value.length);
    const json_int_t count = json_integer_value(json_object_get(counts, key));
    c->failed |= json_object_set_new_nocheck(counts, key, json_integer(count + 1)) != 0;
}

static bool is_code(idm_span value) {
    bool digit = false;
    for (const char *c = value.text; c < value.text + value.length; c++) {
        if (strchr(" ,;^:/()+", *c)) return false;
        digit |= idm_is_digit(*c);
    }
    return digit;
}

static void cut_cell(cutting *c, const char *cell, const char *separator) {
    const bool several = strstr(cell, separator) != NULL;
    int64_t length = 0;
    for (const char *at = cell; *at;) {
        const idm_span piece = {at, (int64_t)strcspn(at, separator)}, value = idm_trim(piece);
        at += piece.length + (at[piece.length] != '\0');
        if (value.length == 0) continue;
        c->short_firsts += several && length == 0 && value.length != 3;
        count_in(c, length++ == 0 ? c->firsts : c->laters, value);
        c->values += several;
        c->codes += several && is_code(value);
        for (int64_t i = 0; i < value.length; i++) c->spaces += several && value.text[i] == ' ';
        c->spaced += several && memchr(piece.text, ' ', (size_t)piece.length);
    }
    c->lists += length > 1;
    c->lengths[idm_min(length, COUNTED_LENGTHS - 1)]++;
    if (length > 1) count_in(c, c->wholes, (idm_span){cell, (int64_t)strlen(cell)});
}

static bool makes_lists(const cutting *c, char separator, bool numbers) {
    if (c->lists == 0) return false;
    int64_t laters = 0, moved = 0, vocabulary = 0, kinds_of_length = 0;
    const char *key = NULL;
    json_t *count = NULL;
    json_object_foreach(c->laters, key, count) {
        laters += json_integer_value(count);
        moved += json_object_get(c->firsts, key) ? json_integer_value(count) : 0;
        vocabulary++;
    }
    for (int i = 1; i < COUNTED_LENGTHS; i++) kinds_of_length += c->lengths[i] > 0;
    const int64_t wholes = (int64_t)json_object_size(c->wholes);
    const bool mobile = 3 * moved >= laters, coded = 20 * c->codes >= 19 * c->values;
    const bool varied = kinds_of_length >= 3, long_lists = c->values >= 3 * c->lists;
    if (numbers) return varied && c->lists >= EVIDENCE && c->short_firsts == 0;
    /* Words between spaces are a list only if a few of them come in many short combinations. */
    if (separator == ' ')
        return coded ? mobile || varied || c->values >= 6 * c->lists
                     : mobile && wholes >= 2 * vocabulary && c->values <= 6 * c->lists;
    if (c->spaces > c->values) return false;
    if (mobile && (c->spaced == 0 || wholes >= vocabulary)) return true;
    if (coded) return separator == '^' || varied || long_lists;
    return varied && 10 * c->spaced <= c->values;
}

idm_status idm_find_list_separator(const idm_list_evidence *evidence, bool numbers,
                                   const char **separator, idm_error *error) {
    *separator = NULL;
    if (!evidence) return IDM_OK;
    const int64_t *seen = evidence->seen;
    if (seen[IDM_FORM_WORD_LIST] > seen[IDM_FORM_PLAIN] + seen[IDM_FORM_MARKED]) *separator = ",";
    if (seen[IDM_FORM_MARKED] <= idm_min(seen[IDM_FORM_DEFAULT_LIST], EVIDENCE)) return IDM_OK;
    for (int64_t i = 0; i < IDM_COUNT_OF(separators) && !*separator; i++) {
        cutting c = {.firsts = json_object(), .laters = json_object(), .wholes = json_object()};
        for (int form = 0; form < DRAWN_FORMS; form++)
            for (int64_t j = 0; j < idm_min(seen[form], MOST_CELLS); j++)
                cut_cell(&c, evidence->cells[form][j], separators[i]);
        if (!c.failed && makes_lists(&c, *separators[i], numbers)) *separator = separators[i];
        json_decref(c.firsts);
        json_decref(c.laters);
        json_decref(c.wholes);
        if (c.failed) return idm_out_of_memory(error, "a column's values");
    }
    return IDM_OK;
}
