/* Trains on request, so that its steps can alternate with a peer's. workers.py drives it.
 *
 *     step_worker CONFIG [threads=N] [isa=NAME] [device=NAME] [nondeterministic=PARTS] [trace=1]
 *                        [set=KEY=VALUE]...
 *
 * Each line of input is a request, and gets a line of JSON:
 *
 *     steps N          takes N steps; gives the last loss, and the seconds of each phase
 *     batches N PATH   writes the first N batches: labels, numbers and padded ids of each
 *     save 0 PATH      writes a checkpoint */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/float_mode.h"
#include "comm/launch.h"
#include "idembed/trace.h"
#include "train/step.h"

enum { MAX_OVERRIDES = 64 };

typedef struct request {
    char verb[16], path[4096];
    long long count;
} request;

static const char *value_of(const char *argument, const char *key) {
    const size_t length = strlen(key);
    return !strncmp(argument, key, length) && argument[length] == '=' ? argument + length + 1
                                                                      : NULL;
}

static idm_status open_trainer(int argc, char **argv, idm_comm *world, idm_config **config,
                               idm_trainer **trainer, idm_error *error) {
    idm_trainer_options options = {.size = sizeof options};
    const char *overrides[MAX_OVERRIDES];
    size_t override_count = 0;
    bool traced = false;
    if (argc < 2 || argc > MAX_OVERRIDES)
        return idm_fail(error, IDM_ERR_INVALID, "usage: step_worker CONFIG [KEY=VALUE]...");
    for (char **at = argv + 2; *at; at++) {
        if (value_of(*at, "threads"))
            options.threads = strtoll(value_of(*at, "threads"), NULL, 10);
        else if (value_of(*at, "isa"))
            options.isa = value_of(*at, "isa");
        else if (value_of(*at, "device"))
            options.device = value_of(*at, "device");
        else if (value_of(*at, "nondeterministic"))
            options.nondeterministic = value_of(*at, "nondeterministic");
        else if (value_of(*at, "set"))
            overrides[override_count++] = value_of(*at, "set");
        else if (value_of(*at, "trace"))
            traced = true;
        else
            return idm_fail(error, IDM_ERR_INVALID, "unknown argument '%s'", *at);
    }
    IDM_TRY(idm_config_load(argv[1], overrides, override_count, config, error));
    IDM_TRY(idm_trainer_create(*config, world, &options, trainer, error));
    return traced ? idm_trainer_trace(*trainer, error) : IDM_OK;
}

/* As in a run, an earlier step's results travel while each step is queued. */
static idm_status train(idm_trainer *trainer, int64_t count, float *loss, idm_error *error) {
    for (int64_t i = 0; i < count || idm_steps_in_flight(trainer) > 0; i++) {
        const bool sends = i >= count || idm_results_are_due(trainer);
        uint32_t flags = 0;
        if (sends) IDM_TRY(idm_trainer_send_results(trainer, flags, error));
        if (i < count) IDM_TRY(idm_trainer_queue_step(trainer, error));
        if (sends) IDM_TRY(idm_trainer_finish_step(trainer, &flags, loss, error));
    }
    return IDM_OK;
}

static idm_status take_steps(idm_trainer *trainer, int64_t count, idm_error *error) {
    const idm_timings before = trainer->timings;
    float loss = 0.0f;
    const idm_float_mode mode = idm_float_mode_enter();
    const idm_status status = train(trainer, count, &loss, error);
    idm_float_mode_leave(&mode);
    IDM_TRY(status);
    if (idm_comm_rank(trainer->comm) != 0) return IDM_OK;
    printf("{\"loss\": %.9g, \"phases\": {", (double)loss);
    for (int phase = 0; phase < IDM_PHASE_COUNT; phase++)
        printf("%s\"%s\": %.9f", phase ? ", " : "", idm_phase_names[phase],
               trainer->timings.phases[phase] - before.phases[phase]);
    puts("}}");
    return IDM_OK;
}

static bool put(const void *values, int64_t count, size_t size, FILE *file) {
    return fwrite(values, size, (size_t)count, file) == (size_t)count;
}

/* Pads each bag with -1 to the longest that its feature can have. */
static bool put_ids(const idm_batch *batch, const idm_config *config, FILE *file) {
    const int64_t none = -1;
    bool written = true;
    for (int64_t bag = 0; bag < batch->samples * config->feature_count && written; bag++) {
        const int64_t first = batch->offsets[bag], count = batch->offsets[bag + 1] - first;
        written = put(batch->ids + first, count, sizeof *batch->ids, file);
        for (int64_t i = count; i < config->features[bag % config->feature_count].max_bag; i++)
            written = written && put(&none, 1, sizeof none, file);
    }
    return written;
}

static idm_status write_batches(idm_trainer *trainer, const request *r, idm_error *error) {
    const idm_config *config = trainer->config;
    const int64_t size = config->train.batch;
    FILE *file = fopen(r->path, "wb");
    idm_batch batch = {0};
    idm_status status = IDM_OK;
    bool written = file != NULL;
    for (int64_t i = 0; i < r->count && written && status == IDM_OK; i++) {
        status = idm_data_read(trainer->data, IDM_TRAIN, 0, i * size, size, &batch, error);
        if (status != IDM_OK) break;
        written = put(batch.labels, size * config->task_count, sizeof(float), file) &&
                  put(batch.numeric, size * config->data.numeric_count, sizeof(float), file) &&
                  put_ids(&batch, config, file);
    }
    idm_batch_release(&batch);
    if (file && fclose(file) != 0) written = false;
    return written ? status : idm_fail(error, IDM_ERR_IO, "%s: cannot be written", r->path);
}

/* The verb is empty at the end of the input. Waiting ranks sleep, and leave the peer the cores. */
static idm_status next_request(idm_comm *world, request *r, idm_error *error) {
    char line[sizeof r->path + 64];
    *r = (request){0};
    if (idm_comm_rank(world) == 0 && fgets(line, sizeof line, stdin))
        (void)sscanf(line, "%15s %lld %4095[^\n]", r->verb, &r->count, r->path);
    IDM_TRY(idm_launch_rest(error));
    return idm_comm_broadcast(world, r, sizeof *r, 0, error);
}

static idm_status serve(idm_trainer *trainer, idm_comm *world, idm_error *error) {
    for (request r;;) {
        IDM_TRY(next_request(world, &r, error));
        if (!*r.verb) return IDM_OK;
        if (!strcmp(r.verb, "steps")) {
            IDM_TRY(take_steps(trainer, r.count, error));
        } else {
            IDM_TRY(!strcmp(r.verb, "save") ? idm_trainer_save(trainer, r.path, error)
                                            : write_batches(trainer, &r, error));
            if (idm_comm_rank(world) == 0) puts("{}");
        }
        fflush(stdout);
    }
}

int main(int argc, char **argv) {
    idm_error error = {""};
    idm_comm *world = NULL;
    idm_config *config = NULL;
    idm_trainer *trainer = NULL;
    idm_status status = idm_launch(&argc, &argv, &world, &error);
    if (status == IDM_OK) status = open_trainer(argc, argv, world, &config, &trainer, &error);
    if (status == IDM_OK) status = serve(trainer, world, &error);
    if (status != IDM_OK) {
        fprintf(stderr, "step_worker: %s\n", error.message);
        idm_launch_abort(1);
    }
    idm_trainer_destroy(trainer);
    idm_config_destroy(config);
    idm_launch_end(world);
    return 0;
}
