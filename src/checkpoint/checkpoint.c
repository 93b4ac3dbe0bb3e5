/* The order of events in a save and in a load. Rank 0 handles the header and the file's name. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/files.h"
#include "checkpoint/mover.h"

static idm_status write_header(const idm_move_job *job, json_t *metadata, int64_t *bytes,
                               idm_error *error) {
    char *header = idm_header_encode(job->tensors, job->count, job->checksums, metadata, bytes);
    if (!header) return idm_out_of_memory(error, "a checkpoint's header");
    const int failure = idm_write_at(job->fd, header, *bytes, 0);
    free(header);
    return idm_written(failure, job->path, error);
}

static idm_status open_for_writing(idm_move_job *job, const char *temporary, int flags,
                                   idm_error *error) {
    job->fd = open(temporary, O_WRONLY | O_CLOEXEC | flags, 0666);
    if (job->fd >= 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_IO, "%s: cannot write on rank %d: %s%s", job->path,
                    job->device->comm->rank, strerror(errno),
                    flags || errno != ENOENT ? "" : "; all ranks must share this directory");
}

/* A network file system may report a failed write only here. */
static idm_status sync_and_close(idm_move_job *job, idm_error *error) {
    int failure = fsync(job->fd) == 0 ? 0 : errno;
    if (close(job->fd) != 0 && !failure) failure = errno;
    job->fd = -1;
    return idm_written(failure, job->path, error);
}

static idm_status write_file(idm_move_job *job, idm_stored *stored, const char *temporary,
                             json_t *metadata, idm_error *error) {
    idm_comm *comm = job->device->comm;
    const bool leads = comm->rank == 0;
    int64_t offset = 0;
    idm_status status = leads ? open_for_writing(job, temporary, O_CREAT | O_TRUNC, error) : IDM_OK;
    if (leads && status == IDM_OK) status = write_header(job, metadata, &offset, error);
    IDM_TRY(idm_agree(comm, status, error));
    IDM_TRY(comm->ops->broadcast(comm, &offset, sizeof offset, 0, error));
    IDM_TRY(idm_agree(comm, leads ? IDM_OK : open_for_writing(job, temporary, 0, error), error));

    for (int64_t i = 0; i < job->count; offset += idm_tensor_bytes(&job->tensors[i++]))
        stored[i].offset = offset;
    IDM_TRY(idm_move_tensors(job, error));
    if (leads) status = write_header(job, metadata, &offset, error); /* now with the checksums */
    if (status == IDM_OK) status = sync_and_close(job, error);
    IDM_TRY(idm_agree(comm, status, error));
    return idm_agree(
        comm, idm_written(leads ? idm_replace_file(temporary, job->path) : 0, job->path, error),
        error);
}

idm_status idm_checkpoint_save(const idm_device *device, const char *path,
                               const idm_tensor *tensors, int64_t count, json_t *metadata,
                               idm_error *error) {
    idm_stored *stored = idm_calloc(count, sizeof *stored);
    char *temporary = idm_format("%s.partial", path);
    idm_move_job job = {device, tensors, stored, count,
                        -1,     path,    true,   idm_calloc(count, sizeof(uint64_t))};
    const bool ready = stored && temporary && job.checksums;
    idm_status status =
        idm_agree(device->comm, ready ? IDM_OK : idm_out_of_memory(error, "a checkpoint"), error);
    if (status == IDM_OK) status = write_file(&job, stored, temporary, metadata, error);
    if (job.fd >= 0) close(job.fd);
    if (status != IDM_OK && temporary && device->comm->rank == 0) unlink(temporary);
    free(job.checksums);
    free(temporary);
    free(stored);
    return status;
}

static idm_status verify(const idm_move_job *job, idm_error *error) {
    for (int64_t i = 0; i < job->count; i++)
        if (job->stored[i].has_checksum && job->stored[i].checksum != job->checksums[i])
            return idm_fail(error, IDM_ERR_DATA,
                            "%s: tensor '%s' does not match its checksum; the file is damaged",
                            job->path, job->tensors[i].name);
    return IDM_OK;
}

static idm_status read_file(idm_move_job *job, idm_stored *stored, idm_error *error) {
    idm_comm *comm = job->device->comm;
    job->fd = open(job->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not block us */
    idm_status status = IDM_OK;
    if (job->fd < 0)
        status = idm_fail(error, IDM_ERR_DATA, "%s: cannot open: %s", job->path, strerror(errno));
    else if (comm->rank == 0)
        status = idm_header_locate(job->fd, job->path, job->tensors, job->count, stored, error);
    IDM_TRY(idm_agree(comm, status, error));
    IDM_TRY(comm->ops->broadcast(comm, stored, job->count * IDM_SIZE_OF(idm_stored), 0, error));
    IDM_TRY(idm_move_tensors(job, error));
    return idm_agree(comm, comm->rank == 0 ? verify(job, error) : IDM_OK, error);
}

idm_status idm_checkpoint_load(const idm_device *device, const char *path,
                               const idm_tensor *tensors, int64_t count, idm_error *error) {
    idm_stored *stored = idm_calloc(count, sizeof *stored);
    idm_move_job job = {device, tensors, stored, count,
                        -1,     path,    false,  idm_calloc(count, sizeof(uint64_t))};
    const bool ready = stored && job.checksums;
    idm_status status =
        idm_agree(device->comm, ready ? IDM_OK : idm_out_of_memory(error, "a checkpoint"), error);
    if (status == IDM_OK) status = read_file(&job, stored, error);
    if (job.fd >= 0) close(job.fd);
    free(job.checksums);
    free(stored);
    return status;
}
