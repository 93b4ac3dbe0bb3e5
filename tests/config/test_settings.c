#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "config/settings.h"
#include "kernels/common/random.h"

#include <cmocka.h>

/* Takes JSON with single quotes. */
static json_t *parse(const char *text) {
    char *copy = strdup(text);
    assert_non_null(copy);
    for (char *c = copy; *c; c++)
        if (*c == '\'') *c = '"';
    json_t *json = json_loads(copy, 0, NULL);
    free(copy);
    assert_non_null(json);
    return json;
}

static bool collect(void *context, const char *key, json_t *a, json_t *b) {
    return json_object_set_new(context, key, json_pack("[O? O?]", a, b)) == 0;
}

static void the_walk_pairs_every_setting_of_either_tree(void **state) {
    (void)state;
    json_t *a = parse("{'x': {'y': 1, 'top': [4, 1]}, 'f': [{'c': 'u'}, {'c': 'v'}]}"),
           *b = parse("{'x': {'y': 2, 'top': [4, 1]}, 'f': [{'c': 'u'}], 'z': true}"),
           *want = parse("{'x.y': [1, 2], 'x.top': [[4, 1], [4, 1]], 'f.0.c': ['u', 'u'],"
                         " 'f.1': [{'c': 'v'}, null], 'z': [null, true]}"),
           *got = json_object();
    assert_true(idm_walk_settings("", a, b, collect, got));
    assert_true(json_equal(got, want));
    json_decref(a), json_decref(b), json_decref(want), json_decref(got);
}

static void differences_are_put_in_words(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"{'a': {'b': 1}}", "{'a': {'b': 1}}", ""},
        {"{'lr': 0.2}", "{'lr': '0.10000000000000001'}", "lr is 0.2, but 0.1 there"},
        {"{'t': {'x': 1, 'y': 1}}", "{'t': {'y': 1, 'x': 1}}", "entry 1 of t is x, but y there"},
        {"{'f': [{}, {}]}", "{'f': [{}]}", "f.1 is set, but not set there"},
        {"{}", "{'f': [{}, {}]}", "f is not set, but a list of 2 there"},
        {"{'a': 1, 'b': 1, 'c': 1, 'd': 1}", "{'a': 2, 'b': 2, 'c': 2, 'd': 2}",
         "a is 1, but 2 there; b is 1, but 2 there; c is 1, but 2 there"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        json_t *ours = parse(cases[i][0]), *theirs = parse(cases[i][1]);
        idm_error text = {""};
        assert_int_equal(idm_describe_differences(ours, theirs, "there", &text), i > 0);
        assert_string_equal(text.message, cases[i][2]);
        json_decref(ours), json_decref(theirs);
    }
}

static void any_real_survives_its_texts(void **state) {
    (void)state;
    for (uint64_t i = 0; i < 2000; i++) {
        const uint64_t bits = idm_draw(13, i);
        double real = 0.0;
        memcpy(&real, &bits, sizeof real);
        /* A whole number of up to 17 digits is stored as an integer is. */
        if (!isfinite(real) || (real == floor(real) && fabs(real) < 1e17)) continue;
        json_t *stored = json_pack("{s{sf} ss}", "a", "b", real, "name", "1.50");
        assert_true(idm_reals_to_strings(stored));
        assert_true(json_is_string(json_object_get(json_object_get(stored, "a"), "b")));
        assert_true(idm_reals_from_strings(stored));
        const double restored = json_real_value(json_object_get(json_object_get(stored, "a"), "b")),
                     shortest = strtod(idm_shortest_real(real, false).text, NULL);
        assert_memory_equal(&restored, &real, sizeof real);
        assert_memory_equal(&shortest, &real, sizeof real);
        assert_string_equal(json_string_value(json_object_get(stored, "name")), "1.50");
        json_decref(stored);
    }
    assert_string_equal(idm_shortest_real((double)0.1f, true).text, "0.1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_walk_pairs_every_setting_of_either_tree),
        cmocka_unit_test(differences_are_put_in_words),
        cmocka_unit_test(any_real_survives_its_texts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
