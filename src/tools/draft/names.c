#include "tools/draft/names.h"

#include <string.h>

#include "base/spelling.h"
#include "config/reader.h"

static const char *const exported_names[] = {
    "", "unnamed: 0", "unnamed: 0.1", "unnamed: 0.2", "level_0", "__index_level_0__", "...1", NULL};
static const char *const row_names[] = {
    "index",     "idx",    "row",       "row_no",   "row_num", "rownum", "row_number", "rownumber",
    "row_index", "row_nr", "row.names", "rownames", "rowid",   "row_id", NULL};
static const char *const key_names[] = {"id", "sample_id", NULL};
static const char *const id_words[] = {
    "id",       "ids",    "uid", "uuid", "guid",    "key",  "hash", "code", "zip", "sku", "zipcode",
    "postcode", "postal", "ip",  "idx",  "version", "isbn", "asin", "ean",  "upc", NULL};
static const char *const things[] = {
    "user",    "item",    "movie",  "product",    "ad",       "site",       "app",       "device",
    "session", "shop",    "store",  "brand",      "city",     "region",     "country",   "author",
    "video",   "seller",  "client", "customer",   "campaign", "advertiser", "publisher", "creative",
    "song",    "track",   "artist", "album",      "book",     "article",    "game",      "merchant",
    "vendor",  "listing", "hotel",  "restaurant", "account",  "offer",      "film",      NULL};
static const char *const class_words[] = {"type",    "category", "cat",    "class",  "group",
                                          "segment", "bucket",   "gender", "status", "channel",
                                          "weekday", "dow",      "hour",   "day",    "month",
                                          "genre",   "slot",     "pos",    NULL};
static const char *const quantity_words[] = {
    "age",      "year",   "years",  "price",    "cost",   "amount",    "count",       "cnt",
    "num",      "n",      "total",  "sum",      "avg",    "mean",      "score",       "rate",
    "ratio",    "length", "len",    "duration", "days",   "hours",     "minutes",     "seconds",
    "ms",       "income", "salary", "revenue",  "spend",  "bid",       "qty",         "quantity",
    "distance", "views",  "visits", "clicks",   "orders", "purchases", "impressions", "cents",
    "wage",     "gain",   "gains",  "loss",     "losses", "balance",   "weeks",       "months",
    "height",   "weight", "bytes",  "percent",  "pct",    "followers", "likes",       "votes",
    "sales",    "usd",    "eur",    NULL};
static const char *const time_words[] = {"timestamp", "ts", "time", "datetime", "date", "at", NULL};

static bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }

static bool is_letter(char c) { return idm_lower(c) >= 'a' && idm_lower(c) <= 'z'; }

static idm_hint hint_of_word(const char *word, int64_t length) {
    if (idm_is_one_of(word, length, id_words)) return IDM_HINT_ID;
    if (idm_is_one_of(word, length, class_words)) return IDM_HINT_CLASS;
    if (idm_is_one_of(word, length, quantity_words)) return IDM_HINT_QUANTITY;
    if (idm_is_one_of(word, length, time_words)) return IDM_HINT_TIME;
    const bool joined = length > 2 && idm_is_one_of(word + length - 2, 2, IDM_WORDS("id")) &&
                        idm_is_one_of(word, length - 2, things);
    return joined ? IDM_HINT_ID : IDM_HINT_NONE;
}

/* The last word that says anything decides: user_age is a quantity, and age_group is not. The words
 * after "per" are a unit, and a thing counts only as the last word of a name with no other hint. */
static idm_hint hint_of_words(const char *name) {
    idm_hint hint = IDM_HINT_NONE;
    bool thing = false;
    for (const char *word = name, *end; *word; word = end) {
        end = word + 1;
        if (!is_letter(*word)) continue;
        while (is_letter(*end) && (is_upper(end[-1]) || !is_upper(*end))) end++;
        if (word > name && idm_is_one_of(word, end - word, IDM_WORDS("per", "since")))
            return IDM_HINT_QUANTITY;
        const idm_hint own = hint_of_word(word, end - word);
        if (own != IDM_HINT_NONE) hint = own;
        thing = idm_is_one_of(word, end - word, things);
    }
    return hint == IDM_HINT_NONE && thing ? IDM_HINT_THING : hint;
}

idm_hint idm_hint_of(const char *name) {
    const int64_t length = (int64_t)strlen(name);
    if (idm_is_one_of(name, length, exported_names)) return IDM_HINT_EXPORTED;
    if (idm_is_one_of(name, length, row_names)) return IDM_HINT_ROW;
    if (idm_is_one_of(name, length, key_names)) return IDM_HINT_KEY;
    if (idm_is_one_of(name, length, things)) return IDM_HINT_ID;
    /* As in the public click logs. */
    if (length > 1 && (*name == 'C' || *name == 'I') && !name[1 + strspn(name + 1, "0123456789")])
        return *name == 'C' ? IDM_HINT_CLASS : IDM_HINT_QUANTITY;
    return hint_of_words(name);
}

int64_t idm_weights_stem(const char *name) {
    const int64_t length = (int64_t)strlen(name);
    for (const char *const *suffix = IDM_WORDS("weights", "weight"); *suffix; suffix++) {
        int64_t stem = length - (int64_t)strlen(*suffix);
        if (stem < 1 || !idm_is_one_of(name + stem, length - stem, IDM_WORDS(*suffix))) continue;
        if (strchr("_-. ", name[stem - 1])) stem--;
        return stem;
    }
    return 0;
}
