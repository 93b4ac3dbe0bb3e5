/* The instruction sets, GPUs and transports that all ranks of a job have. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "comm/channel.h"
#include "idembed/engine.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tools/verify.h"

static void add_engine(idm_verify_engines *engines, const char *name, const char *gpu_comm,
                       int64_t most_ranks) {
    idm_verify_engine *engine = &engines->items[engines->count++];
    *engine = (idm_verify_engine){.gpu_comm = gpu_comm, .most_ranks = most_ranks};
    snprintf(engine->name, sizeof engine->name, "%s", name);
}

static idm_words own_isas(void) {
    idm_words isas = {.count = 0};
    while (isas.count < IDM_MAX_CHOICES - 1 && idm_cpu_isa(isas.count)) isas.count++;
    for (int i = 0; i < isas.count; i++)
        snprintf(isas.items[i], IDM_WORD_SIZE, "%s", idm_cpu_isa(isas.count - 1 - i));
    return isas;
}

/* Where the hosts differ, "auto" comes first, and lets each rank take its own fastest. */
static idm_status add_common_isas(idm_comm *world, idm_verify_engines *engines, idm_error *error) {
    const idm_words mine = own_isas();
    idm_words first = mine;
    IDM_TRY(idm_comm_broadcast(world, &first, sizeof first, 0, error));
    int64_t common[IDM_MAX_CHOICES], alike = !strcmp(first.items[0], mine.items[0]);
    for (int i = 0; i < first.count; i++) common[i] = idm_words_have(&mine, first.items[i]);
    IDM_TRY(idm_comm_minimum(world, common, first.count, error));
    IDM_TRY(idm_comm_minimum(world, &alike, 1, error));
    if (!alike) add_engine(engines, "auto", NULL, world->size);
    for (int i = 0; i < first.count; i++)
        if (common[i]) add_engine(engines, first.items[i], NULL, world->size);
    return IDM_OK;
}

static idm_status add_chosen_isas(const idm_words *isas, const idm_comm *world,
                                  idm_verify_engines *engines, idm_error *error) {
    for (int i = 0; i < isas->count; i++) {
        idm_engine_options options = {.size = sizeof options, .isa = isas->items[i], .threads = 1};
        idm_engine *trial = NULL;
        IDM_TRY(idm_engine_create(&options, &trial, error));
        idm_engine_destroy(trial);
        add_engine(engines, isas->items[i], NULL, world->size);
    }
    return IDM_OK;
}

/* Collective: `found` becomes whether all ranks have what `name` needs; if not, `why_not`
 * is why. */
static idm_status find_everywhere(const idm_verify_choices *choices, idm_comm *world,
                                  const char *name, bool is_required, bool *found,
                                  idm_error *why_not, idm_error *error) {
    idm_describe(why_not, "%s cannot run on rank %d: %s", name, world->rank, why_not->message);
    const idm_status status = idm_comm_agree(world, *found ? IDM_OK : IDM_ERR_INVALID, why_not);
    *found = status == IDM_OK;
    if (*found) return IDM_OK;
    if (is_required || status == IDM_ERR_COMM)
        return idm_fail(error, status, "%s", why_not->message);
    if (world->rank == 0) choices->note(why_not->message);
    return IDM_OK;
}

static idm_status add_nccl(const idm_verify_choices *choices, bool is_required, int gpus,
                           idm_comm *world, idm_verify_engines *engines, idm_error *error) {
    idm_error why_not = {""};
    bool found = idm_nccl_available(&why_not);
    IDM_TRY(find_everywhere(choices, world, "NCCL", is_required, &found, &why_not, error));
    if (!found) return IDM_OK;
    int64_t most = world->local_rank < gpus || getenv("NCCL_HOSTID") ? world->size : world->rank;
    IDM_TRY(idm_comm_minimum(world, &most, 1, error));
    idm_describe(&why_not, "NCCL needs a GPU for each rank, so it gets at most %" PRId64, most);
    if (most < world->size && world->rank == 0) choices->note(why_not.message);
    add_engine(engines, "cuda+nccl", "nccl", most);
    return IDM_OK;
}

static idm_status add_gpus(const idm_verify_choices *choices, idm_comm *world,
                           idm_verify_engines *engines, idm_error *error) {
    const idm_words *comms = &choices->comms;
    const bool needs_nccl = idm_words_have(comms, "nccl");
    idm_error why_not = {""};
    const int gpus = idm_cuda_device_count(&why_not);
    bool found = gpus > 0;
    IDM_TRY(find_everywhere(choices, world, "CUDA", choices->devices.count > 0 || needs_nccl,
                            &found, &why_not, error));
    if (!found) return IDM_OK;
    if (comms->count == 0 || idm_words_have(comms, "mpi"))
        add_engine(engines, "cuda+mpi", "mpi", world->size);
    return comms->count == 0 || needs_nccl
               ? add_nccl(choices, needs_nccl, gpus, world, engines, error)
               : IDM_OK;
}

idm_status idm_verify_find_engines(const idm_verify_choices *choices, idm_comm *world,
                                   idm_verify_engines *engines, idm_error *error) {
    const idm_words *devices = &choices->devices, *isas = &choices->isas;
    const bool needs_nccl = idm_words_have(&choices->comms, "nccl");
    const bool on_cpu = devices->count == 0 || idm_words_have(devices, "cpu");
    const bool on_gpu =
        devices->count > 0 ? idm_words_have(devices, "cuda") : isas->count == 0 || needs_nccl;
    if (!on_cpu && isas->count > 0)
        return idm_fail(error, IDM_ERR_INVALID, "--isa is for the CPU, which --device leaves out");
    if (!on_gpu && needs_nccl)
        return idm_fail(error, IDM_ERR_INVALID,
                        "--comm nccl needs cuda, which --device leaves out");
    engines->count = 0;
    if (on_cpu)
        IDM_TRY(isas->count > 0
                    ? idm_agree(world, add_chosen_isas(isas, world, engines, error), error)
                    : add_common_isas(world, engines, error));
    return on_gpu ? add_gpus(choices, world, engines, error) : IDM_OK;
}
