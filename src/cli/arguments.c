/* Reads a command line by the command's table of options. Options have no abbreviations, since a
 * later option could make one ambiguous. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/choice.h"
#include "cli/command.h"
#include "tools/choices.h"

static idm_status append(idm_texts *texts, const char *text, idm_error *error) {
    const char **items = realloc(texts->items, (texts->count + 1) * sizeof *items);
    if (!items) return idm_out_of_memory(error, "the arguments");
    items[texts->count++] = text;
    texts->items = items;
    return IDM_OK;
}

static idm_status take_number(const idm_option *option, const char *text, idm_error *error) {
    char *end = NULL;
    *option->number = strtoll(text, &end, 10);
    if (*option->number < 1 || *end)
        return idm_fail(error, IDM_ERR_INVALID, "%s is '%s', must be a whole number from 1",
                        option->name, text);
    if (!option->most || *option->number <= option->most) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s is %s, must be at most %" PRId64, option->name,
                    text, option->most);
}

idm_status idm_take_option(const idm_option *option, const char *value, idm_error *error) {
    if (option->flag) {
        *option->flag = true;
        return IDM_OK;
    }
    if (!value) return idm_fail(error, IDM_ERR_INVALID, "%s needs a value", option->name);
    if (option->take) return option->take(option, value, error);
    if (option->texts) return append(option->texts, value, error);
    if (option->number) return take_number(option, value, error);
    if (option->choice)
        return idm_choose(option->name, value, option->choices, option->choice, error);
    *option->text = value;
    return IDM_OK;
}

static idm_status too_many(const idm_option *option, idm_error *error) {
    return idm_fail(error, IDM_ERR_INVALID, "%s takes at most %d values", option->name,
                    IDM_MAX_CHOICES);
}

idm_status idm_take_words(const idm_option *option, const char *list, idm_error *error) {
    idm_words *words = option->target;
    for (const char *rest = list;; rest++) {
        const size_t length = strcspn(rest, ",");
        char word[IDM_WORD_SIZE] = "";
        int index = 0;
        if (length == 0 || length >= sizeof word)
            return idm_fail(error, IDM_ERR_INVALID, "%s is '%s', which has an item that is %s",
                            option->name, list, length ? "too long" : "empty");
        memcpy(word, rest, length);
        const idm_option item = {option->name, .choice = &index, .choices = option->choices};
        if (item.choices) IDM_TRY(idm_take_option(&item, word, error));
        if (!idm_words_have(words, word)) {
            if (words->count == IDM_MAX_CHOICES) return too_many(option, error);
            memcpy(words->items[words->count++], word, sizeof word);
        }
        rest += length;
        if (!*rest) return IDM_OK;
    }
}

idm_status idm_take_numbers(const idm_option *option, const char *list, idm_error *error) {
    idm_numbers *numbers = option->target;
    idm_words words = {.count = 0};
    IDM_TRY(idm_take_words(&(idm_option){option->name, .target = &words}, list, error));
    for (int i = 0; i < words.count; i++) {
        if (numbers->count == IDM_MAX_CHOICES) return too_many(option, error);
        const idm_option item = {option->name, .number = &numbers->items[numbers->count++],
                                 .most = option->most};
        IDM_TRY(idm_take_option(&item, words.items[i], error));
    }
    return IDM_OK;
}

/* GB is 10^9 bytes. GiB is 2^30, and so is G, as for Slurm. It returns 0 if `text` is no unit. */
static double unit_bytes(const char *text) {
    if (!*text || !strcasecmp(text, "b")) return 1.0;
    const bool binary = !text[1] || !strcasecmp(text + 1, "ib");
    if (!binary && strcasecmp(text + 1, "b") != 0) return 0.0;
    double bytes = 1.0;
    for (const char *prefix = "kmgtp"; *prefix; prefix++) {
        bytes *= binary ? 1024.0 : 1000.0;
        if (!strncasecmp(text, prefix, 1)) return bytes;
    }
    return 0.0;
}

idm_status idm_take_size(const idm_option *option, const char *text, idm_error *error) {
    char *end = NULL;
    const double number = strtod(text, &end), size = number * unit_bytes(end + strspn(end, " "));
    if (!(size >= 1.0 && size < 0x1p63))
        return idm_fail(error, IDM_ERR_INVALID, "%s is '%s', must be a size such as 80GB or 512MiB",
                        option->name, text);
    *(int64_t *)option->target = (int64_t)size;
    return IDM_OK;
}

static const idm_option *find(const idm_option *table, const char *word) {
    const size_t length = strcspn(word, "=");
    for (const idm_option *option = table; option->name; option++)
        if (!strncmp(option->name, word, length) && !option->name[length])
            return option->flag && word[length] ? NULL : option;
    return NULL;
}

/* Takes the option at `*words`, and advances past it and its value. */
static idm_status read_option(const idm_command *command, idm_invocation *call, char ***words,
                              idm_error *error) {
    const idm_option of_all[] = {{"--help", .flag = &call->help},
                                 {"-h", .flag = &call->help},
                                 {"--timeout", .text = &call->timeout},
                                 {0}};
    const idm_option of_config[] = {{"--set", .texts = &call->overrides}, {0}};
    const idm_option of_trainer[] = {
        {"--device", .text = &call->trainer.device},
        {"--threads", .number = &call->trainer.threads},
        {"--isa", .text = &call->trainer.isa},
        {"--comm", .text = &call->trainer.comm},
        {"--sharding", .text = &call->trainer.sharding},
        {"--plan", .text = &call->trainer.plan},
        {"--table-memory", .take = idm_take_size, .target = &call->trainer.table_memory},
        {"--table-dir", .text = &call->trainer.table_dir},
        {0}};
    const char *word = *(*words)++, *equals = strchr(word, '=');
    const idm_option *option = find(command->options, word);
    if (!option) option = find(of_all, word);
    if (!option && command->has_set) option = find(of_config, word);
    if (!option && command->has_trainer_options) option = find(of_trainer, word);
    if (!option)
        return idm_fail(error, IDM_ERR_INVALID, "unknown option '%s'; try 'idembed %s --help'",
                        word, command->name);
    const char *value = equals ? equals + 1 : option->implied;
    if (!value && !option->flag && **words) value = *(*words)++;
    return idm_take_option(option, value, error);
}

static idm_status take_operand(const idm_command *command, idm_invocation *call, const char *word,
                               idm_error *error) {
    if (call->operands.count < command->most_operands) return append(&call->operands, word, error);
    const size_t most = command->most_operands;
    return idm_fail(error, IDM_ERR_INVALID, "%s takes %s, but got %s'%s'", command->name,
                    most ? command->takes : "no operand",
                    most == 2   ? "a third, "
                    : most == 1 ? "a second, "
                                : "",
                    word);
}

idm_status idm_missing_argument(const idm_invocation *call, const char *what, idm_error *error) {
    return idm_fail(error, IDM_ERR_INVALID, "%s needs %s; try 'idembed %s --help'", call->argv[0],
                    what, call->argv[0]);
}

idm_status idm_read_arguments(const idm_command *command, idm_invocation *call, idm_error *error) {
    bool only_operands = false;
    for (char **words = call->argv + 1; *words;) {
        if (only_operands || **words != '-' || !(*words)[1]) {
            IDM_TRY(take_operand(command, call, *words++, error));
        } else if (!strcmp(*words, "--")) {
            only_operands = true;
            words++;
        } else {
            IDM_TRY(read_option(command, call, &words, error));
        }
    }
    if (call->help) return IDM_OK;
    if (call->operands.count < command->least_operands)
        return idm_missing_argument(call, command->needs, error);
    for (const idm_option *option = command->options; option->name; option++) {
        if (!option->required) continue;
        if (option->text ? *option->text && **option->text : *option->number > 0) continue;
        idm_error what;
        idm_describe(&what, "%s %s", option->name, option->required);
        return idm_missing_argument(call, what.message, error);
    }
    return IDM_OK;
}

void idm_release_arguments(const idm_command *command, idm_invocation *call) {
    for (const idm_option *option = command->options; option->name; option++)
        if (option->texts) free(option->texts->items);
    free(call->operands.items);
    free(call->overrides.items);
    idm_config_destroy(call->config);
}

idm_status idm_load_config(idm_invocation *call, const char *path, idm_error *error) {
    return idm_config_load(path, call->overrides.items, call->overrides.count, &call->config,
                           error);
}
