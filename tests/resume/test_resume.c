/* Stopping and resuming through the library, and ranks that were given different work. */
#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

#include "base/files.h"
#include "comm/comm.h"
#include "idembed/idembed.h"
#include "tests/support/ranks.h"

#define CHECKPOINT "checkpoint.safetensors"

enum { RANKS = 3, FILE_BYTES = 1 << 15 };

static char root[] = "/tmp/idembed-resume-XXXXXX";
static idm_comm *world;
static const idm_trainer_options on_cpu = {.size = sizeof on_cpu, .device = "cpu", .threads = 1};

typedef struct path {
    char text[256];
} path;

static path path_of(const char *folder, const char *name) {
    path p;
    snprintf(p.text, sizeof p.text, "%s/%s%s%s", root, folder, *name ? "/" : "", name);
    return p;
}

typedef struct contents {
    char bytes[FILE_BYTES];
    size_t size;
} contents;

static void read_file(path p, contents *file) {
    FILE *stream = fopen(p.text, "rb");
    if (!stream) abort();
    *file = (contents){0};
    file->size = fread(file->bytes, 1, FILE_BYTES, stream);
    if (fclose(stream) != 0 || file->size == FILE_BYTES) abort();
}

static void write_file(path p, const char *bytes, size_t size) {
    FILE *stream = fopen(p.text, "wb");
    if (!stream || fwrite(bytes, 1, size, stream) != size || fclose(stream) != 0) abort();
}

static bool are_same(path a, path b) {
    static contents files[2];
    read_file(a, &files[0]);
    read_file(b, &files[1]);
    return files[0].size == files[1].size && !memcmp(files[0].bytes, files[1].bytes, files[0].size);
}

/* Changed by the overrides up to the first NULL. */
static idm_config *load(const char *const *overrides) {
    size_t count = 0;
    while (overrides && overrides[count]) count++;
    idm_config *config = NULL;
    if (idm_config_load(IDM_SOURCE_DIR "/tests/resume/tiny.yaml", overrides, count, &config,
                        NULL) != IDM_OK)
        abort();
    return config;
}

static idm_status run(const idm_config *config, idm_comm *comm, const char *folder,
                      idm_run_options options, idm_error *error) {
    const path directory = path_of(folder, "");
    options.size = sizeof options;
    options.directory = directory.text;
    return idm_run(config, comm, &on_cpu, &options, error);
}

static int count_down(void *calls_left) { return --*(int *)calls_left == 0; }

static void one_rank_stops_all_wherever_it_asks_and_no_byte_changes(void **state) {
    (void)state;
    idm_error error;
    idm_config *config = load((const char *[]){"train.steps=4", NULL});
    assert_ok(run(config, world, "unbroken", (idm_run_options){0}, &error));
    int stops = 0, faults = 0;
    for (int call = 1;; call++) {
        int calls_left = world_rank() == call % RANKS ? call : 0;
        const idm_run_options options = {.overwrite = 1,
                                         .checkpoint_every = 2,
                                         .should_stop = count_down,
                                         .context = &calls_left};
        const idm_status status = run(config, world, "stopped", options, &error);
        if (status == IDM_OK) break;
        assert_int_equal(status, IDM_STOPPED);
        stops++;
        assert_ok(run(config, world, "stopped", (idm_run_options){.resume = 1}, &error));
        const char *const names[] = {CHECKPOINT, "metrics.jsonl", "trace.jsonl"};
        const char *name = names[world_rank()];
        faults += sum_over_ranks(!are_same(path_of("stopped", name), path_of("unbroken", name)));
    }
    /* After the set-up, steps 1 and 2, and step 2's evaluation of both splits and its save. When
     * step 3 is finished, the last step is already queued. */
    assert_int_equal(stops, 5);
    assert_int_equal(faults, 0);
    idm_config_destroy(config);
}

static int64_t collectives_of_a_run(const char *steps) {
    idm_error error;
    idm_config *config = load((const char *[]){steps, "train.eval_every=0", NULL});
    int never = 0;
    const idm_run_options options = {
        .overwrite = 1, .checkpoint_every = 99, .should_stop = count_down, .context = &never};
    const int64_t before = world->collectives;
    assert_ok(run(config, world, "counted", options, &error));
    idm_config_destroy(config);
    return world->collectives - before;
}

static void a_run_adds_no_collective_to_a_step(void **state) {
    (void)state;
    idm_error error;
    idm_config *config = load(NULL);
    idm_trainer *trainer = NULL;
    assert_ok(idm_trainer_create(config, world, &on_cpu, &trainer, &error));
    for (int step = 0; step < 3; step++) assert_ok(idm_trainer_step(trainer, NULL, &error));
    const int64_t before = world->collectives;
    assert_ok(idm_trainer_step(trainer, NULL, &error));
    const int64_t of_a_step = world->collectives - before;
    idm_trainer_destroy(trainer);
    idm_config_destroy(config);
    assert_int_equal(collectives_of_a_run("train.steps=4") - collectives_of_a_run("train.steps=3"),
                     of_a_step);
}

static int64_t saved_step(const char *folder) {
    idm_error error;
    idm_checkpoint_file *file = NULL;
    assert_ok(idm_checkpoint_open(path_of(folder, CHECKPOINT).text, &file, &error));
    const int64_t step = idm_checkpoint_number(file, "step");
    idm_checkpoint_close(file);
    return step;
}

static int64_t logged_losses(const char *folder) {
    static contents file;
    read_file(path_of(folder, "metrics.jsonl"), &file);
    int64_t count = 0;
    for (const char *at = file.bytes; (at = strstr(at, "\"loss\"")); at++) count++;
    return count;
}

static void a_run_that_queues_ahead_stops_at_the_very_step_asked(void **state) {
    (void)state;
    idm_error error;
    idm_config *config = load((const char *[]){"train={batch: 130, steps: 30}", NULL});
    for (int64_t last = 1; last <= 13; last += 3) {
        assert_ok(run(config, world, "exact", (idm_run_options){.overwrite = 1, .stop_after = last},
                      &error));
        assert_int_equal(saved_step("exact"), last);
        assert_int_equal(logged_losses("exact"), last);
        sum_over_ranks(0);
    }
    idm_config_destroy(config);
}

/* The loss of a step shows only when the next is queued, or when the steps are drained for a save.
 */
static void a_late_fault_names_its_own_step_and_reaches_no_checkpoint(void **state) {
    (void)state;
    idm_error at_once, error;
    idm_config *config = load((const char *[]){
        "train={batch: 130, steps: 60}", "model.top=[1]",
        "optimizer={tables: {type: sgd, lr: 1e3}, dense: {type: sgd, lr: 1e3}}", NULL});
    idm_trainer *trainer = NULL;
    assert_ok(idm_trainer_create(config, world, &on_cpu, &trainer, &error));
    while (idm_trainer_steps_done(trainer) < 60 &&
           idm_trainer_step(trainer, NULL, &at_once) == IDM_OK)
        continue;
    const int64_t good = idm_trainer_steps_done(trainer);
    idm_trainer_destroy(trainer);
    assert_in_range(good, 3, 50);
    /* The bad step is the last before a save, the last but one, and far from any. */
    const int64_t intervals[] = {good + 1, good + 2, good - 1};
    for (int i = 0; i < 3; i++) {
        const idm_run_options options = {.checkpoint_every = intervals[i]};
        assert_int_equal(run(config, world, "diverged", options, &error), IDM_ERR_NUMERIC);
        assert_string_equal(error.message, at_once.message);
        assert_int_equal(logged_losses("diverged"), good);
        assert_int_equal(access(path_of("diverged", CHECKPOINT).text, F_OK) == 0, i == 2);
        sum_over_ranks(0);
    }
    assert_int_equal(saved_step("diverged"), good - 1);
    idm_config_destroy(config);
}

static void train_and_save(const idm_config *config, idm_comm *comm, idm_trainer_options options,
                           int64_t until, const char *name) {
    idm_error error;
    idm_trainer *trainer = NULL;
    assert_ok(idm_trainer_create(config, comm, &options, &trainer, &error));
    while (idm_trainer_steps_done(trainer) < until)
        assert_ok(idm_trainer_step(trainer, NULL, &error));
    assert_ok(idm_trainer_save(trainer, path_of(name, "").text, &error));
    idm_trainer_destroy(trainer);
}

static void a_trainer_resumes_on_any_ranks_and_sharding_with_every_optimizer(void **state) {
    (void)state;
    const char *const shardings[] = {"table", "column", "row", "replicated"};
    const char *const variants[][4] = {
        {"optimizer.tables.type=adam", "optimizer.dense.type=adagrad", "tables.item.dtype=fp16"},
        {"optimizer.tables.type=rowwise_adagrad", "tables.item.max_norm=0.1"},
        {"optimizer.tables.type=sgd", "optimizer.dense.type=sgd", "tables.tag.dtype=bf16"}};
    idm_comm *groups[RANKS] = {first_ranks(1), first_ranks(2), first_ranks(3)};
    const path relay = path_of("relay", "");
    rng r = {.seed = 4};
    for (int v = 0; v < 3; v++) {
        idm_config *config = load(variants[v]);
        idm_trainer_options options = on_cpu;
        int64_t step = 0;
        for (int leg = 0; leg < 4; leg++) {
            idm_comm *group = groups[random_in(&r, 0, RANKS - 1)];
            step += random_in(&r, 1, 3);
            options.sharding = shardings[(leg + v) % 4];
            options.resume_from = leg ? relay.text : NULL;
            if (group) train_and_save(config, group, options, step, "relay");
            sum_over_ranks(0);
        }
        train_and_save(config, world, on_cpu, step, "whole");
        assert_int_equal(sum_over_ranks(!are_same(relay, path_of("whole", ""))), 0);
        idm_config_destroy(config);
    }
    for (int i = 0; i < RANKS; i++) idm_comm_destroy(groups[i]);
}

static int accepts_flip(const idm_config *config, idm_comm *comm, int fd, int64_t at, char byte,
                        int bit) {
    const char flipped = (char)(byte ^ 1 << bit);
    idm_error error = {""};
    if (idm_write_at(fd, &flipped, 1, at)) abort();
    const idm_status status = run(config, comm, "flipped", (idm_run_options){.resume = 1}, &error);
    if (idm_write_at(fd, &byte, 1, at)) abort();
    if ((status == IDM_ERR_DATA || status == IDM_ERR_INVALID) && strstr(error.message, CHECKPOINT))
        return 0;
    printf("bit %d of byte %ld gave status %d: %s\n", bit, (long)at, status, error.message);
    return 1;
}

/* Flips every bit of the step, and `others` random ones. */
static int accepted_flips(const idm_config *config, idm_comm *comm, int others) {
    static contents file;
    read_file(path_of("flipped", CHECKPOINT), &file);
    const int64_t step_at = strstr(file.bytes + 8, "\"step\":\"") + 8 - file.bytes;
    const int64_t padding_at = strstr(file.bytes + 8, "}   ") - file.bytes;
    const int fd = open(path_of("flipped", CHECKPOINT).text, O_WRONLY);
    int accepted = 0;
    for (int bit = 0; bit < 8; bit++)
        accepted += accepts_flip(config, comm, fd, step_at, file.bytes[step_at], bit);
    rng r = {.seed = 8};
    for (int i = 0; i < others; i++) {
        const int64_t at = random_in(&r, 0, one_in(&r, 8) ? (int64_t)file.size - 1 : padding_at);
        accepted += accepts_flip(config, comm, fd, at, file.bytes[at], (int)random_in(&r, 0, 7));
    }
    close(fd);
    return accepted;
}

static void a_flipped_bit_anywhere_in_a_checkpoint_is_an_error(void **state) {
    (void)state;
    idm_comm *alone = first_ranks(1);
    idm_config *config = load(NULL);
    int faults = 0;
    if (alone) {
        faults += run(config, alone, "flipped", (idm_run_options){.stop_after = 4}, NULL) != IDM_OK;
        faults += accepted_flips(config, alone, 200);
        /* The file must vouch for itself, with nothing of its run beside it. */
        unlink(path_of("flipped", "run.json").text);
        faults += accepted_flips(config, alone, 50);
        faults += run(config, alone, "flipped", (idm_run_options){.resume = 1}, NULL) != IDM_OK;
    }
    assert_int_equal(sum_over_ranks(faults), 0);
    idm_config_destroy(config);
    idm_comm_destroy(alone);
}

static idm_status create(const char *const *overrides, const idm_trainer_options *options,
                         idm_error *error) {
    idm_config *config = load(overrides);
    idm_trainer *trainer = NULL;
    const idm_status status = idm_trainer_create(config, world, options, &trainer, error);
    idm_trainer_destroy(trainer);
    idm_config_destroy(config);
    return status;
}

static void expect_last_rank_named(idm_status status, const idm_error *error, const char *part) {
    assert_int_equal(status, IDM_ERR_INVALID);
    assert_contains(error->message, "rank 2 on host ");
    assert_contains(error->message, part);
}

static void a_rank_with_another_config_or_other_options_is_named(void **state) {
    (void)state;
    const bool is_odd = world_rank() == RANKS - 1;
    const char *const cases[][2] = {
        {"optimizer.dense.lr=0.02", "optimizer.dense.lr is 0.02, but 0.01 on rank 0"},
        {"train.steps=8", "train.steps is 8, but 7"},
        {"data.train=351", "data.train is 351, but 350"},
        {"train.init_from=weights", "train.init_from is set, but not set"}};
    idm_error error;
    for (int i = 0; i < 4; i++) {
        const char *overrides[] = {is_odd ? cases[i][0] : NULL, NULL};
        expect_last_rank_named(create(overrides, &on_cpu, &error), &error, cases[i][1]);
    }
    idm_trainer_options options = on_cpu;
    options.sharding = is_odd ? "row" : NULL;
    expect_last_rank_named(create(NULL, &options, &error), &error, "sharding is row, but auto");
    options.sharding = is_odd ? "auto" : NULL;
    assert_ok(create(NULL, &options, &error));

    idm_config *config = load(NULL);
    const idm_run_options stopping = {.stop_after = is_odd ? 2 : 3};
    expect_last_rank_named(run(config, world, "odd", stopping, &error), &error, "--stop-after");
    assert_int_equal(run(config, world, is_odd ? "" : "odd", (idm_run_options){0}, &error),
                     IDM_ERR_INVALID);
    assert_contains(error.message, "must share the output directory");
    idm_config_destroy(config);
}

/* Each rank sees `name` in a working directory of its own, as on a host with its own disk. */
static idm_status create_on_copy(const char *name, const char *text, idm_error *error) {
    char own[16], data[128];
    snprintf(own, sizeof own, "host-%d", world_rank());
    if (idm_make_directories(path_of(own, "").text) || chdir(path_of(own, "").text)) abort();
    unlink(name);
    if (text) write_file(path_of(own, name), text, strlen(text));
    snprintf(data, sizeof data, "data={train: %s, label: y, numeric: [x]}", name);
    const char *features = "features=[{column: id, table: item}, {column: id, table: tag}]";
    return create((const char *[]){data, features, NULL}, &on_cpu, error);
}

static void copies_of_the_data_must_match_but_only_rank_0_needs_one(void **state) {
    (void)state;
    const bool is_odd = world_rank() == RANKS - 1;
    const char *text = "y,x,id\n1,2,3\n";
    idm_error error;
    assert_ok(create_on_copy(is_odd ? "b.csv" : "a.csv", text, &error));
    assert_ok(create_on_copy("a.csv", world_rank() == 0 ? text : NULL, &error));
    expect_last_rank_named(create_on_copy("a.csv", is_odd ? "y,x,id\n1,2,4\n" : text, &error),
                           &error, "has other contents");
    expect_last_rank_named(create_on_copy("a.csv", is_odd ? "y,x,id\n1,2,33\n" : text, &error),
                           &error, "has 14 bytes, but 13");
    expect_last_rank_named(create_on_copy(is_odd ? "b.csv" : "a.csv", is_odd ? NULL : text, &error),
                           &error, "another path");
}

static int remove_entry(const char *name, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(name);
}

int main(void) {
    start_ranks();
    if (world_rank() == 0 && !mkdtemp(root)) abort();
    MPI_Bcast(root, sizeof root, MPI_CHAR, 0, MPI_COMM_WORLD);
    world = first_ranks(RANKS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_rank_stops_all_wherever_it_asks_and_no_byte_changes),
        cmocka_unit_test(a_run_adds_no_collective_to_a_step),
        cmocka_unit_test(a_run_that_queues_ahead_stops_at_the_very_step_asked),
        cmocka_unit_test(a_late_fault_names_its_own_step_and_reaches_no_checkpoint),
        cmocka_unit_test(a_trainer_resumes_on_any_ranks_and_sharding_with_every_optimizer),
        cmocka_unit_test(a_flipped_bit_anywhere_in_a_checkpoint_is_an_error),
        cmocka_unit_test(a_rank_with_another_config_or_other_options_is_named),
        cmocka_unit_test(copies_of_the_data_must_match_but_only_rank_0_needs_one)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    sum_over_ranks(0);
    if (world_rank() == 0) nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    idm_comm_destroy(world);
    MPI_Finalize();
    return failed;
}
