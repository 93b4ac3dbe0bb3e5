/* The kinds of byte that a text holds. One pass finds them, and lets most cells skip most rules. */
#ifndef IDM_DATA_TRAITS_H
#define IDM_DATA_TRAITS_H

#include "data/cells.h"

enum {
    IDM_HAS_DIGIT = 1,
    IDM_HAS_SPACE = 2,
    IDM_HAS_POINT = 4, /* or a plus */
    IDM_HAS_MINUS = 8,
    IDM_HAS_BAR = 16,
    IDM_HAS_LIST_MARK = 32, /* a comma, a semicolon or a caret */
    IDM_HAS_BRACKET = 64,   /* an opening one */
    IDM_HAS_NON_ASCII = 128
};

static inline int idm_traits_of(idm_span text) {
    static const unsigned char of_byte[256] = {
        ['0'] = IDM_HAS_DIGIT,     ['1'] = IDM_HAS_DIGIT,     ['2'] = IDM_HAS_DIGIT,
        ['3'] = IDM_HAS_DIGIT,     ['4'] = IDM_HAS_DIGIT,     ['5'] = IDM_HAS_DIGIT,
        ['6'] = IDM_HAS_DIGIT,     ['7'] = IDM_HAS_DIGIT,     ['8'] = IDM_HAS_DIGIT,
        ['9'] = IDM_HAS_DIGIT,     [' '] = IDM_HAS_SPACE,     ['.'] = IDM_HAS_POINT,
        ['+'] = IDM_HAS_POINT,     ['-'] = IDM_HAS_MINUS,     ['|'] = IDM_HAS_BAR,
        [','] = IDM_HAS_LIST_MARK, [';'] = IDM_HAS_LIST_MARK, ['^'] = IDM_HAS_LIST_MARK,
        ['['] = IDM_HAS_BRACKET,   ['('] = IDM_HAS_BRACKET,   ['{'] = IDM_HAS_BRACKET};
    int traits = 0, bytes = 0;
    for (int64_t i = 0; i < text.length; i++) {
        traits |= of_byte[(unsigned char)text.text[i]];
        bytes |= (unsigned char)text.text[i];
    }
    return traits | (bytes & IDM_HAS_NON_ASCII);
}

/* Whether such a text may be a list with no `|` and no brackets. */
static inline bool idm_may_hide_list(int traits) {
    return traits & IDM_HAS_LIST_MARK || (traits & IDM_HAS_SPACE && traits & IDM_HAS_DIGIT);
}

#endif
