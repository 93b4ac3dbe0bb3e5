#include "config/reader.h"

#include <errno.h>
#include <float.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/spelling.h"

typedef struct phrase {
    char text[IDM_MESSAGE_SIZE / 2];
} phrase;

static void extend(phrase *whole, const char *joint, const char *part) {
    const size_t used = strlen(whole->text);
    snprintf(whole->text + used, sizeof whole->text - used, "%s%.100s", used ? joint : "", part);
}

static void add_dotted_key(const idm_node *node, phrase *key) {
    if (!node->parent) return;
    add_dotted_key(node->parent, key);
    long long index = 0;
    for (const idm_node *item = node->parent->first; item != node; item = item->next) index++;
    char number[24];
    snprintf(number, sizeof number, "%lld", index);
    extend(key, ".", node->key ? node->key : number);
}

void idm_refuse(idm_config_reader *reader, const idm_node *node, const char *format, ...) {
    if (reader->status != IDM_OK) return;
    phrase cause, key = {""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    add_dotted_key(node, &key);
    reader->status = idm_fail(reader->error, IDM_ERR_INVALID, "%s: %s%s%s",
                              idm_place_of(node->origin, node->line).text, key.text,
                              *key.text ? ": " : "", cause.text);
}

void *idm_allocated(idm_config_reader *reader, void *memory) {
    if (!memory && reader->status == IDM_OK)
        reader->status = idm_out_of_memory(reader->error, "the config");
    return memory;
}

static void refuse_value(idm_config_reader *reader, const idm_node *node, const char *expected) {
    if (node->kind == IDM_NODE_SCALAR)
        idm_refuse(reader, node, "expected %s, found '%.100s'", expected, node->text);
    else
        idm_refuse(reader, node, "expected %s, found %s", expected,
                   node->kind == IDM_NODE_MAP    ? "a mapping"
                   : node->kind == IDM_NODE_LIST ? "a list"
                                                 : "nothing");
}

static int index_of(const char *word, const char *const *words) {
    for (int i = 0; words && words[i]; i++)
        if (strcmp(word, words[i]) == 0) return i;
    return -1;
}

static phrase listed(const char *const *words) {
    phrase list = {""};
    for (; *words; words++) extend(&list, words[1] ? ", " : " or ", *words);
    return list;
}

const idm_node *idm_read_map(idm_config_reader *reader, const idm_node *node,
                             const char *const *known) {
    if (!node || reader->status != IDM_OK) return NULL;
    if (node->kind != IDM_NODE_MAP) {
        phrase expected = {"a mapping with keys such as"};
        extend(&expected, " ", known[0]);
        refuse_value(reader, node, expected.text);
        return NULL;
    }
    for (const idm_node *child = node->first; child; child = child->next) {
        if (index_of(child->key, known) >= 0) continue;
        idm_refuse(reader, child, "unknown key; the nearest known key is '%s' (use %s)",
                   idm_nearest(child->key, known), listed(known).text);
        return NULL;
    }
    return node;
}

const idm_node *idm_require(idm_config_reader *reader, const idm_node *map, const char *key) {
    const idm_node *value = idm_node_find(map, key);
    if (map && !value) idm_refuse(reader, map, "the key '%s' is missing", key);
    return value;
}

idm_items idm_read_items(idm_config_reader *reader, const idm_node *node, idm_node_kind kind,
                         int64_t least, int64_t most) {
    if (!node || reader->status != IDM_OK) return (idm_items){0};
    idm_items items = {.first = node->first, .count = node->count};
    if (node->kind != kind && kind == IDM_NODE_LIST)
        items = (idm_items){.first = node, .count = 1};
    else if (node->kind != kind)
        refuse_value(reader, node, "a mapping");
    if (items.count < least || items.count > most)
        idm_refuse(reader, node, "has %lld entries, must have at %s %lld", (long long)items.count,
                   items.count < least ? "least" : "most",
                   (long long)(items.count < least ? least : most));
    return reader->status == IDM_OK ? items : (idm_items){0};
}

typedef struct numeral {
    char text[128];
} numeral;

/* Drops the underscores of 1_000. Leaves nothing of what cannot be a decimal number. */
static numeral numeral_of(const char *text) {
    numeral result = {""};
    const size_t length = strlen(text);
    if (length >= sizeof result.text || strspn(text, "0123456789_+-.eE") != length) return result;
    for (size_t from = 0, to = 0; from < length; from++)
        if (text[from] != '_') result.text[to++] = text[from];
    return result;
}

bool idm_parse_real(const idm_config_reader *reader, const char *text, double *value) {
    const numeral number = numeral_of(text);
    char *end = NULL;
    *value = strtod_l(number.text, &end, reader->c_locale);
    return *number.text && !*end;
}

static bool parse_integer(const idm_config_reader *reader, const idm_node *node, int64_t *value) {
    const numeral number = numeral_of(node->text);
    char *end = NULL;
    errno = 0;
    *value = strtoll(number.text, &end, 10);
    if (*number.text && !*end) return errno == 0;
    double real = 0.0; /* 1e6 and 16.0 are whole too */
    if (!idm_parse_real(reader, node->text, &real) || !(real > -0x1p53 && real < 0x1p53))
        return false;
    *value = (int64_t)real;
    /* "10.000" is ten thousand in much of the world. */
    const bool grouped = *end == '.' && strlen(end) == 4 && strspn(end + 1, "0") == 3;
    return (double)*value == real && !grouped;
}

int64_t idm_read_integer(idm_config_reader *reader, const idm_node *node, int64_t least,
                         int64_t most, int64_t fallback) {
    int64_t value = 0;
    if (!node) return fallback;
    if (parse_integer(reader, node, &value) && value >= least && value <= most) return value;
    phrase expected;
    snprintf(expected.text, sizeof expected.text, "a whole number from %lld to %lld",
             (long long)least, (long long)most);
    refuse_value(reader, node, expected.text);
    return fallback;
}

double idm_read_real(idm_config_reader *reader, const idm_node *node, double fallback) {
    double value = 0.0;
    if (!node) return fallback;
    if (idm_parse_real(reader, node->text, &value)) return value;
    refuse_value(reader, node, "a number such as 0.05");
    return fallback;
}

double idm_read_positive(idm_config_reader *reader, const idm_node *node, float least,
                         double fallback) {
    const double value = idm_read_real(reader, node, fallback);
    if (node && !((float)value >= least && (float)value <= FLT_MAX))
        idm_refuse(reader, node, "is %s, must be positive and within fp32's %srange", node->text,
                   least == FLT_MIN ? "normal " : "");
    return value;
}

double idm_read_fraction(idm_config_reader *reader, const idm_node *node, double fallback) {
    const double value = idm_read_real(reader, node, fallback);
    if (node && !(value >= 0.0 && value < 1.0))
        idm_refuse(reader, node, "is %s, must be at least 0 and below 1", node->text);
    return value;
}

bool idm_read_boolean(idm_config_reader *reader, const idm_node *node, bool fallback) {
    if (!node) return fallback;
    const int64_t length = (int64_t)strlen(node->text);
    if (idm_is_one_of(node->text, length, IDM_WORDS("true", "yes", "on"))) return true;
    if (idm_is_one_of(node->text, length, IDM_WORDS("false", "no", "off"))) return false;
    refuse_value(reader, node, "true or false");
    return fallback;
}

int idm_read_choice(idm_config_reader *reader, const idm_node *node, const char *const *names) {
    if (!node) return 0;
    const int choice = index_of(node->text, names);
    if (choice >= 0) return choice;
    refuse_value(reader, node, listed(names).text);
    return 0;
}

/* `text` is valid UTF-8 already. */
static bool has_control_character(const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (*c < ' ' || *c == 0x7f || (*c == 0xc2 && c[1] < 0xa0)) return true;
    return false;
}

char *idm_checked_name(idm_config_reader *reader, const idm_node *node, const char *text) {
    if (!*text || strlen(text) > IDM_MAX_NAME_BYTES || has_control_character(text))
        idm_refuse(reader, node, "a name is 1 to %d bytes of text with no control character",
                   IDM_MAX_NAME_BYTES);
    return idm_allocated(reader, idm_arena_format(reader->arena, "%s", text));
}

char *idm_read_name(idm_config_reader *reader, const idm_node *node, const char *fallback) {
    if (!node)
        return fallback ? idm_allocated(reader, idm_arena_format(reader->arena, "%s", fallback))
                        : NULL;
    if (node->kind != IDM_NODE_SCALAR) refuse_value(reader, node, "a name");
    return idm_checked_name(reader, node, node->text);
}

char *idm_read_path(idm_config_reader *reader, const idm_node *node, char **pattern) {
    if (!node) return NULL;
    if (node->kind != IDM_NODE_SCALAR || !*node->text) refuse_value(reader, node, "a path");
    const char *base = node->origin.is_override || *node->text == '/' ? "" : node->origin.text;
    const char *slash = strrchr(base, '/');
    const int base_length = slash ? (int)(slash - base) + 1 : 0;
    if (pattern && strpbrk(node->text, "*?[")) {
        const int64_t length = (int64_t)strlen(node->text);
        char *to = idm_arena_alloc(reader->arena, 2 * (int64_t)base_length + length + 1, 1);
        *pattern = idm_allocated(reader, to);
        if (!to) return NULL;
        for (int i = 0; i < base_length; i++) {
            if (strchr("*?[\\", base[i])) *to++ = '\\';
            *to++ = base[i];
        }
        memcpy(to, node->text, (size_t)length + 1);
    }
    return idm_allocated(reader,
                         idm_arena_format(reader->arena, "%.*s%s", base_length, base, node->text));
}

char *idm_read_place(idm_config_reader *reader, const idm_node *node) {
    const idm_place_text place = idm_place_of(node->origin, node->line);
    return idm_allocated(reader, idm_arena_format(reader->arena, "%s", place.text));
}
