/* The order of events in a save and in a load. Rank 0 handles the header and the file's name. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/files.h"
#include "checkpoint/mover.h"
#include "kernels/common/random.h"

/* A save or a load, and the arrays that its job reads. */
typedef struct visit {
    idm_move_job job;
    idm_tensor *tensors; /* in the job's order, as is `stored` */
    idm_stored *stored;
    idm_stored *found; /* in the caller's order */
} visit;

/* End it even if this fails. */
static bool begin_visit(visit *v, const idm_context *context, const char *path, int64_t count,
                        bool saving) {
    v->tensors = idm_calloc(count, sizeof *v->tensors);
    v->stored = idm_calloc(count, sizeof *v->stored);
    v->found = idm_calloc(count, sizeof *v->found);
    v->job = (idm_move_job){context, v->tensors, v->stored, count,
                            -1,      path,       saving,    idm_calloc(count, sizeof(uint64_t)),
                            false};
    return v->tensors && v->stored && v->found && v->job.checksums;
}

static void end_visit(visit *v) {
    if (v->job.fd >= 0) close(v->job.fd);
    free(v->job.checksums);
    free(v->found);
    free(v->stored);
    free(v->tensors);
}

/* A file has no gaps, so only with the widest types first is every value aligned. */
static void order_by_width(visit *v, const idm_tensor *tensors) {
    int64_t placed = 0;
    for (int64_t bytes = sizeof(double); bytes > 0; bytes /= 2) {
        for (int64_t i = 0; i < v->job.count; i++) {
            if (idm_element_bytes(&tensors[i], v->found[i].dtype) != bytes) continue;
            v->tensors[placed] = tensors[i];
            v->tensors[placed].rows = v->found[i].rows;
            v->stored[placed++] = v->found[i];
        }
    }
}

static void order_for_saving(visit *v, const idm_tensor *tensors) {
    for (int64_t i = 0; i < v->job.count; i++)
        v->found[i] = (idm_stored){.rows = tensors[i].rows, .dtype = tensors[i].dtype};
    order_by_width(v, tensors);
}

static idm_status write_header(const idm_move_job *job, json_t *metadata, int64_t *bytes,
                               idm_error *error) {
    char *header = NULL;
    IDM_TRY(idm_header_encode(job->tensors, job->count, job->checksums, metadata, &header, bytes,
                              error));
    const int failure = idm_write_at(job->fd, header, *bytes, 0);
    free(header);
    return idm_written(failure, job->path, error);
}

/* An NFS client may remember which file a name stood for, until it opens the directory again. */
static int open_afresh(const char *path, int flags) {
    char *copy = strdup(path);
    const int directory = copy ? open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (directory >= 0) close(directory);
    free(copy);
    return open(path, flags | O_CLOEXEC, 0666);
}

static idm_status refuse_writing(const idm_move_job *job, const char *cause, bool elsewhere,
                                 idm_error *error) {
    return idm_fail(error, IDM_ERR_IO, "%s: cannot write on rank %d: %s%s", job->path,
                    job->context->comm->rank, cause,
                    elsewhere ? "; all ranks must share this directory" : "");
}

static idm_status create_file(idm_move_job *job, const char *temporary, idm_error *error) {
    job->fd = open_afresh(temporary, O_WRONLY | O_CREAT | O_TRUNC);
    return job->fd >= 0 ? IDM_OK : refuse_writing(job, strerror(errno), false, error);
}

/* A file with more than a header is not the one that rank 0 just made, and must not be touched. */
static idm_status join_file(idm_move_job *job, const char *temporary, int64_t header_bytes,
                            idm_error *error) {
    struct stat info;
    job->fd = open_afresh(temporary, O_WRONLY);
    if (job->fd < 0 || fstat(job->fd, &info) != 0)
        return refuse_writing(job, strerror(errno), errno == ENOENT, error);
    if (info.st_size <= header_bytes) return IDM_OK;
    return refuse_writing(job, "it sees another partial file than rank 0", true, error);
}

/* Once renaming has begun, a missing file is taken for NFS's way of reporting success. */
static idm_status publish(const char *temporary, const char *path, idm_error *error) {
    if (access(temporary, F_OK) != 0) return idm_written(errno, temporary, error);
    return idm_written(idm_replace_file(temporary, path), path, error);
}

/* A network file system may report a failed write only here. */
static idm_status sync_and_close(idm_move_job *job, idm_error *error) {
    int failure = fsync(job->fd) == 0 ? 0 : errno;
    if (close(job->fd) != 0 && !failure) failure = errno;
    job->fd = -1;
    return idm_written(failure, job->path, error);
}

static idm_status write_file(visit *v, const idm_tensor *tensors, const char *temporary,
                             json_t *metadata, idm_error *error) {
    idm_move_job *job = &v->job;
    order_for_saving(v, tensors);

    idm_comm *comm = job->context->comm;
    const bool leads = comm->rank == 0;
    int64_t offset = 0;
    idm_status status = leads ? create_file(job, temporary, error) : IDM_OK;
    if (leads && status == IDM_OK) status = write_header(job, metadata, &offset, error);
    IDM_TRY(idm_agree(comm, status, error));
    IDM_TRY(idm_comm_broadcast(comm, &offset, sizeof offset, 0, error));
    IDM_TRY(idm_agree(comm, leads ? IDM_OK : join_file(job, temporary, offset, error), error));

    for (int64_t i = 0; i < job->count; i++) {
        v->stored[i].offset = offset;
        offset += idm_tensor_bytes(&v->tensors[i], v->stored[i].dtype);
    }
    IDM_TRY(idm_move_tensors(job, error));
    if (leads) status = write_header(job, metadata, &offset, error); /* now with the checksums */
    if (status == IDM_OK) status = sync_and_close(job, error);
    IDM_TRY(idm_agree(comm, status, error));
    return idm_agree(comm, leads ? publish(temporary, job->path, error) : IDM_OK, error);
}

idm_status idm_checkpoint_save(const idm_context *context, const char *path,
                               const idm_tensor *tensors, int64_t count, json_t *metadata,
                               idm_error *error) {
    visit v;
    char *temporary = idm_format("%s.partial", path);
    const bool ready = begin_visit(&v, context, path, count, true) && temporary;
    idm_status status =
        idm_agree(context->comm, ready ? IDM_OK : idm_out_of_memory(error, "a checkpoint"), error);
    if (status == IDM_OK) status = write_file(&v, tensors, temporary, metadata, error);
    end_visit(&v);
    if (status != IDM_OK && temporary && context->comm->rank == 0) unlink(temporary);
    free(temporary);
    return status;
}

idm_status idm_checkpoint_check_header(const idm_tensor *tensors, int64_t count, json_t *metadata,
                                       idm_error *error) {
    visit v;
    char *header = NULL;
    int64_t bytes = 0;
    idm_status status = IDM_OK;
    if (begin_visit(&v, NULL, NULL, count, true)) {
        order_for_saving(&v, tensors);
        status =
            idm_header_encode(v.tensors, count, v.job.checksums, metadata, &header, &bytes, error);
    } else {
        status = idm_out_of_memory(error, "a checkpoint");
    }
    free(header);
    end_visit(&v);
    return status;
}

static uint64_t digest_term(const char *name, uint64_t checksum) {
    return idm_draw(XXH3_64bits(name, strlen(name)), checksum);
}

idm_status idm_checkpoint_digest(const idm_reader *file, const idm_tensor *tensors, int64_t count,
                                 uint64_t *digest, idm_error *error) {
    *digest = 0;
    for (int64_t i = 0; i < count; i++) {
        idm_file_tensor found;
        IDM_TRY(idm_reader_require(file, tensors[i].name, &found, error));
        uint64_t checksum = found.checksum;
        if (!found.has_checksum)
            IDM_TRY(idm_reader_scan(file, &found, NULL, NULL, &checksum, error));
        *digest += digest_term(found.name, checksum);
    }
    return IDM_OK;
}

/* Collective. */
static idm_status verify(const idm_move_job *job, idm_error *error) {
    idm_comm *comm = job->context->comm;
    idm_status status = IDM_OK;
    for (int64_t i = 0; comm->rank == 0 && i < job->count && status == IDM_OK; i++)
        if (job->stored[i].has_checksum && job->stored[i].checksum != job->checksums[i])
            status = idm_checksum_mismatch(job->path, job->tensors[i].name, error);
    return idm_agree(comm, status, error);
}

static idm_status check_values(idm_move_job job, idm_error *error) {
    job.only_checks = true;
    IDM_TRY(idm_move_tensors(&job, error));
    return verify(&job, error);
}

static idm_status read_file(visit *v, const idm_tensor *tensors, idm_load_options options,
                            idm_loaded *loaded, idm_error *error) {
    idm_move_job *job = &v->job;
    idm_comm *comm = job->context->comm;
    int64_t *step = options.needs_step ? &loaded->step : NULL;
    job->fd = open_afresh(job->path, O_RDONLY | O_NONBLOCK); /* a pipe must not block us */
    idm_status status = IDM_OK;
    if (job->fd < 0)
        status = idm_fail(error, IDM_ERR_DATA, "%s: cannot open: %s", job->path, strerror(errno));
    else if (comm->rank == 0)
        status = idm_header_locate(job->path, tensors, job->count, v->found, step, error);
    IDM_TRY(idm_agree(comm, status, error));
    IDM_TRY(idm_comm_broadcast(comm, v->found, job->count * IDM_SIZE_OF(idm_stored), 0, error));
    if (step) IDM_TRY(idm_comm_broadcast(comm, step, sizeof *step, 0, error));
    order_by_width(v, tensors);
    if (options.check_first) IDM_TRY(check_values(*job, error));
    const idm_located located = {job->path, job->fd, loaded->step, v->found};
    if (options.prepare)
        IDM_TRY(options.prepare(options.context, &located, &loaded->touched, error));
    status = idm_move_tensors(job, error);
    loaded->touched |= status != IDM_ERR_NOMEM;
    IDM_TRY(status);
    for (int64_t i = 0; i < job->count; i++)
        loaded->digest += digest_term(job->tensors[i].name, job->checksums[i]);
    return verify(job, error);
}

idm_status idm_checkpoint_load(const idm_context *context, const char *path,
                               const idm_tensor *tensors, int64_t count, idm_load_options options,
                               idm_loaded *loaded, idm_error *error) {
    *loaded = (idm_loaded){0};
    visit v;
    const bool ready = begin_visit(&v, context, path, count, false);
    idm_status status =
        idm_agree(context->comm, ready ? IDM_OK : idm_out_of_memory(error, "a checkpoint"), error);
    if (status == IDM_OK) status = read_file(&v, tensors, options, loaded, error);
    end_visit(&v);
    return status;
}
