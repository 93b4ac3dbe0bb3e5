#include "device/device.h"

#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/host.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"

enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA };
enum { COMM_AUTO, COMM_MPI, COMM_NCCL };

typedef struct placement {
    idm_cores cores;
    int64_t host;
} placement;

idm_status idm_choose(const char *option, const char *word, const char *const *choices, int *index,
                      idm_error *error) {
    char list[512] = "";
    for (*index = 0; choices[*index]; ++*index) {
        if (!word || !strcmp(word, choices[*index])) return IDM_OK;
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used ? ", " : "", choices[*index]);
    }
    return idm_fail(error, IDM_ERR_INVALID, "%s is '%s', must be one of %s", option, word, list);
}

/* This rank's fair share of the cores it may use, which other ranks of the host may use too. */
static int share_of_cores(const idm_comm *comm, const placement *all, int *sharers) {
    const idm_cores *mine = &all[comm->rank].cores;
    *sharers = 1;
    for (int rank = 0; rank < comm->size; rank++) {
        uint64_t common = 0;
        for (int i = 0; i < IDM_CORE_WORDS; i++) common |= all[rank].cores.bits[i] & mine->bits[i];
        *sharers += rank != comm->rank && all[rank].host == comm->host && common;
    }
    return (int)idm_min(idm_cores_count(mine) / *sharers, idm_host_core_quota() / comm->local_size);
}

static idm_status start_threads(idm_device *device, int asked, const placement *all,
                                idm_error *error) {
    const idm_comm *comm = device->comm;
    int sharers = 1;
    const int share = share_of_cores(comm, all, &sharers);
    const int cores = idm_cores_count(&all[comm->rank].cores);
    const int count = asked ? asked : (int)idm_max(share, 1);
    if (count > cores)
        idm_describe(&device->warning, "rank %d has %d threads but may use only %d core%s%s",
                     comm->rank, count, cores, cores == 1 ? "" : "s",
                     cores < sysconf(_SC_NPROCESSORS_ONLN)
                         ? "; start mpirun with --bind-to none or --map-by slot:PE=THREADS"
                         : "; ask for fewer threads");
    return idm_threads_create(count, count <= share, &device->threads, error);
}

/* `note` says why `auto` has passed over a GPU. */
static idm_status create_backend(idm_device *device, const char *isa, int kind, idm_error *note,
                                 idm_error *error) {
    if (isa && !strcmp(isa, "auto")) isa = NULL;
    if (kind == DEVICE_CUDA && isa)
        return idm_fail(error, IDM_ERR_INVALID, "isa '%s' is for the CPU, but CUDA is asked for",
                        isa);
    idm_error why_not = {""};
    const int gpus = kind == DEVICE_CPU || isa ? 0 : idm_cuda_device_count(&why_not);
    if (gpus > 0) {
        device->gpu = device->comm->local_rank % gpus;
        const idm_status status = idm_cuda_backend_create(device->gpu, &device->backend, &why_not);
        if (status == IDM_OK) return IDM_OK;
        idm_comm_name_rank(device->comm, &why_not);
        if (kind == DEVICE_CUDA || status != IDM_ERR_INVALID)
            return idm_fail(error, status, "%s", why_not.message);
        idm_describe(note, "using the CPU: %s", why_not.message);
    } else if (kind == DEVICE_CUDA) {
        return idm_fail(error, IDM_ERR_INVALID, "CUDA is asked for, but rank %d has no GPU: %s",
                        device->comm->rank, why_not.message);
    }
    return idm_cpu_backend_create(isa, device->threads, &device->backend, error);
}

static idm_status introduce(idm_device *device, bool has_nccl, idm_error *error) {
    idm_backend *backend = device->backend;
    idm_peer me;
    memset(&me, 0, sizeof me); /* the padding travels too */
    (void)gethostname(me.host_name, sizeof me.host_name - 1);
    memcpy(me.description, backend->description, sizeof me.description);
    memcpy(me.identity, backend->identity, sizeof me.identity);
    me.host = device->comm->host;
    me.threads = idm_threads_count(device->threads);
    me.is_host = backend->is_host;
    me.has_nccl = has_nccl;
    me.available_bytes = backend->ops->available_bytes(backend);
    return device->comm->ops->all_gather(device->comm, &me, device->peers, sizeof me, error);
}

/* Whether NCCL can join this rank: it needs a GPU of its own. */
static idm_status check_nccl(const idm_device *device, idm_error *error) {
    const idm_peer *me = &device->peers[device->comm->rank];
    if (!me->has_nccl) {
        idm_comm_name_rank(device->comm, error);
        return IDM_ERR_INVALID;
    }
    /* With this variable the user tells NCCL which ranks count as one host, and NCCL decides. */
    if (getenv("NCCL_HOSTID")) return IDM_OK;
    for (int rank = 0; rank < device->comm->rank; rank++)
        if (device->peers[rank].host == me->host &&
            !strcmp(device->peers[rank].identity, me->identity))
            return idm_fail(
                error, IDM_ERR_INVALID,
                "NCCL needs a GPU for each rank, but ranks %d and %d share one; use comm 'mpi'",
                rank, device->comm->rank);
    return IDM_OK;
}

static void add_warning(idm_device *device, const char *text) {
    idm_error *warning = &device->warning;
    if (*text)
        idm_describe(warning, "%s%s%s", warning->message, *warning->message ? "; " : "", text);
}

/* Gives all ranks the note of the lowest that has one. It travels the way an error does. */
static idm_status share_note(idm_comm *comm, idm_error *note, idm_error *error) {
    const idm_status status = idm_comm_agree(comm, *note->message ? IDM_ERR_INVALID : IDM_OK, note);
    return status == IDM_ERR_COMM ? idm_fail(error, status, "%s", note->message) : IDM_OK;
}

/* NCCL may take more later, so the allowance holds even where its start took less. */
static idm_status leave_room_for_nccl(idm_device *device, idm_error *error) {
    idm_peer me;
    memcpy(&me, &device->peers[device->comm->rank], sizeof me);
    if (device->comm->size > 1) me.available_bytes -= idm_nccl_allowance(me.available_bytes);
    me.available_bytes =
        idm_min(me.available_bytes, device->backend->ops->available_bytes(device->backend));
    return device->comm->ops->all_gather(device->comm, &me, device->peers, sizeof me, error);
}

static idm_status start_nccl(idm_device *device, idm_error *why_not) {
    IDM_TRY(idm_comm_agree(device->comm, check_nccl(device, why_not), why_not));
    const idm_status status =
        idm_nccl_channel_create(device->comm, device->backend, &device->channel, why_not);
    if (status == IDM_OK) return leave_room_for_nccl(device, why_not);
    return idm_fail(why_not, status, "cannot start NCCL: %s", why_not->message);
}

static bool all_have_gpus(const idm_device *device) {
    for (int rank = 0; rank < device->comm->size; rank++)
        if (device->peers[rank].is_host) return false;
    return true;
}

static idm_status create_channel(idm_device *device, int kind, idm_error *error) {
    idm_comm *comm = device->comm;
    const bool wanted = kind == COMM_NCCL || (kind == COMM_AUTO && comm->size > 1);
    idm_error why_not = {"NCCL needs the CUDA device"};
    IDM_TRY(introduce(device, wanted && !device->backend->is_host && idm_nccl_available(&why_not),
                      error));
    const idm_status status = start_nccl(device, &why_not);
    if (status == IDM_OK) return IDM_OK;
    if (kind == COMM_NCCL || status == IDM_ERR_COMM)
        return idm_fail(error, status, "%s", why_not.message);
    idm_describe(&why_not, "the GPUs exchange over MPI: %s", why_not.message);
    if (wanted && all_have_gpus(device)) add_warning(device, why_not.message);
    device->alone = comm->size == 1;
    return idm_comm_agree(
        comm, idm_host_channel_create(comm, device->backend, &device->channel, error), error);
}

static idm_status read_request(const idm_device_request *request, int *device_kind, int *comm_kind,
                               idm_error *error) {
    static const char *const devices[] = {"auto", "cpu", "cuda", NULL};
    static const char *const comms[] = {"auto", "mpi", "nccl", NULL};
    IDM_TRY(idm_choose("device", request->device, devices, device_kind, error));
    IDM_TRY(idm_choose("comm", request->comm, comms, comm_kind, error));
    if (*comm_kind != COMM_NCCL) return IDM_OK;
    if (*device_kind == DEVICE_CPU)
        return idm_fail(error, IDM_ERR_INVALID, "comm 'nccl' needs device 'cuda', not 'cpu'");
    *device_kind = DEVICE_CUDA;
    return IDM_OK;
}

static idm_status open_device(idm_comm *comm, const idm_device_request *request, idm_device *device,
                              idm_error *error) {
    idm_error note = {""};
    *device = (idm_device){.comm = comm, .peers = idm_calloc(comm->size, sizeof(idm_peer))};
    placement *all = idm_calloc(comm->size, sizeof *all);
    const placement mine = {idm_host_cores(), comm->host};
    int device_kind = DEVICE_AUTO, comm_kind = COMM_AUTO;
    idm_status status = all && device->peers
                            ? read_request(request, &device_kind, &comm_kind, error)
                            : idm_out_of_memory(error, "the list of ranks");
    status = idm_agree(comm, status, error);
    if (status == IDM_OK) status = comm->ops->all_gather(comm, &mine, all, sizeof mine, error);
    if (status == IDM_OK) {
        status = start_threads(device, request->threads, all, error);
        if (status == IDM_OK)
            status = create_backend(device, request->isa, device_kind, &note, error);
        status = idm_agree(comm, status, error);
    }
    free(all);
    IDM_TRY(status);
    IDM_TRY(share_note(comm, &device->warning, error));
    IDM_TRY(share_note(comm, &note, error));
    add_warning(device, note.message);
    IDM_TRY(create_channel(device, comm_kind, error));
    /* A GPU that has failed reports no free memory, which no planner should believe. */
    return idm_sync_and_agree(device, IDM_OK, error);
}

idm_status idm_device_open(idm_comm *comm, const idm_device_request *request, idm_device *device,
                           idm_error *error) {
    const idm_activity callers = idm_comm_set_activity(comm, IDM_STARTING_DEVICE);
    const idm_status status = open_device(comm, request, device, error);
    idm_comm_set_activity(comm, callers);
    return status;
}

void idm_device_close(idm_device *device) {
    if (device->channel) device->channel->ops->destroy(device->channel);
    if (device->backend) device->backend->ops->destroy(device->backend);
    idm_threads_destroy(device->threads);
    free(device->peers);
    *device = (idm_device){0};
}

idm_status idm_sync_and_agree(const idm_device *device, idm_status status, idm_error *error) {
    if (status == IDM_ERR_COMM) return status;
    /* A failed GPU may be why the caller failed. */
    const idm_status waited = device->channel->ops->wait(device->channel, error);
    return idm_agree(device->comm, waited == IDM_OK ? status : waited, error);
}
