#include "checkpoint/mover.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/files.h"
#include "checkpoint/shares.h"
#include "checkpoint/weights.h"
#include "runtime/memory.h"
#include "runtime/partition.h"

#define ROUND_BYTES ((int64_t)32 << 20)
#define MAX_CHUNK_BYTES ((int64_t)4 << 20)
#define MIN_CHUNK_BYTES ((int64_t)64 << 10) /* the largest page */

typedef struct mover {
    const idm_move_job *job;
    int rank, ranks;
    idm_memory memory;
    int64_t *starts; /* of each tensor and the end, with all laid end to end */
    int64_t chunk_bytes, rounds;
    char *own;        /* this rank's bytes of a round's chunks, chunk after chunk */
    char *converted;  /* the same at twice the offsets, where the file has another type */
    char *parts;      /* this rank's chunk, holder after holder */
    char *chunk;      /* the same, in file order */
    idm_extent *owns; /* by chunk */
    idm_extent *held; /* by holder */
    int64_t *cursors;
    bool drops_pages;
    idm_extent last_part; /* of the file, which may still be in the page cache */
    bool has_bad_value;   /* this rank's failure is a weight that is not finite */
} mover;

/* The values of one tensor that are in one chunk. */
typedef struct span {
    int64_t index;
    const idm_tensor *tensor;
    idm_dtype dtype; /* in the file */
    int64_t size;    /* of a value there */
    idm_extent values;
} span;

static int64_t stored_bytes(const idm_move_job *job, int64_t index) {
    return idm_tensor_bytes(&job->tensors[index], job->stored[index].dtype);
}

static int64_t chunk_of(const mover *m, int rank, int64_t round) {
    return rank * m->rounds + round;
}

/* Steps through the tensors that `chunk` overlaps, but for empty ones; start with an index of -1.
 */
static bool next_span(const mover *m, int64_t chunk, span *s) {
    const int64_t begin = chunk * m->chunk_bytes, end = begin + m->chunk_bytes;
    if (s->index++ < 0) {
        for (int64_t high = m->job->count; s->index < high;) {
            const int64_t middle = (s->index + high) / 2;
            if (m->starts[middle + 1] <= begin)
                s->index = middle + 1;
            else
                high = middle;
        }
    }
    while (s->index < m->job->count && m->starts[s->index + 1] == m->starts[s->index]) s->index++;
    if (s->index == m->job->count || m->starts[s->index] >= end) return false;
    s->tensor = &m->job->tensors[s->index];
    s->dtype = m->job->stored[s->index].dtype;
    s->size = idm_element_bytes(s->tensor, s->dtype);
    const int64_t start = m->starts[s->index], first = idm_max(begin, start);
    s->values = (idm_extent){(first - start) / s->size,
                             (idm_min(end, m->starts[s->index + 1]) - first) / s->size};
    return true;
}

static int64_t stripe_count(const mover *m, const span *s) {
    return idm_stripe_count(s->tensor, m->ranks, m->job->saving);
}

static idm_extent share_of(const mover *m, const span *s, int64_t stripe) {
    return idm_stripe_share(idm_stripe_of(s->tensor, m->ranks, stripe), s->values);
}

static int holder_of(const mover *m, const span *s, int64_t stripe) {
    return (int)((s->tensor->owner + stripe) % m->ranks);
}

/* Fills in `owns` and `held`. Neither takes a look at every tensor for every rank. */
static void measure_round(const mover *m, int64_t round) {
    for (int rank = 0; rank < m->ranks; rank++) {
        m->owns[rank].count = m->held[rank].count = 0;
        for (span s = {.index = -1}; next_span(m, chunk_of(m, rank, round), &s);)
            for (int64_t i = idm_first_stripe_on(s.tensor, m->ranks, m->rank);
                 i < stripe_count(m, &s); i += m->ranks)
                m->owns[rank].count += share_of(m, &s, i).count * s.size;
    }
    for (span s = {.index = -1}; next_span(m, chunk_of(m, m->rank, round), &s);)
        for (int64_t i = 0; i < stripe_count(m, &s); i++)
            m->held[holder_of(m, &s, i)].count += share_of(m, &s, i).count * s.size;
    idm_lay_end_to_end(m->owns, m->ranks);
    idm_lay_end_to_end(m->held, m->ranks);
}

/* `count` of the file's values from `own`, in the tensor's type. */
static char *in_own_type(const mover *m, const span *s, char *values, int64_t count) {
    if (s->dtype == s->tensor->dtype) return values;
    char *converted = m->converted + 2 * (values - m->own);
    idm_convert_weights(values, s->dtype, count, converted, s->tensor->dtype);
    return converted;
}

/* Queues the copies between this rank's values in `chunk` and `buffer`. */
static idm_status copy_own_values(const mover *m, int64_t chunk, char *buffer, idm_error *error) {
    for (span s = {.index = -1}; next_span(m, chunk, &s);) {
        for (int64_t i = idm_first_stripe_on(s.tensor, m->ranks, m->rank); i < stripe_count(m, &s);
             i += m->ranks) {
            const idm_extent share = share_of(m, &s, i);
            if (share.count == 0) continue;
            IDM_TRY(idm_copy_share(m->job->context, s.tensor, i, share,
                                   in_own_type(m, &s, buffer, share.count), m->job->saving, error));
            buffer += share.count * s.size;
        }
    }
    return IDM_OK;
}

/* Between a stripe's place in `parts` and the span's values `in_order`. */
static void interleave_stripe(const mover *m, const span *s, int64_t index, char *in_order) {
    const idm_stripe stripe = idm_stripe_of(s->tensor, m->ranks, index);
    const idm_extent share = idm_stripe_share(stripe, s->values);
    if (share.count == 0) return;
    int64_t *cursor = &m->cursors[holder_of(m, s, index)];
    char *part = m->parts + *cursor;
    *cursor += share.count * s->size;
    int64_t skipped = share.first % stripe.width;
    int64_t at = share.first / stripe.width * stripe.period + stripe.first - s->values.first;
    for (int64_t left = share.count; left > 0; at += stripe.period, skipped = 0) {
        const int64_t count = idm_min(left, stripe.width - skipped), bytes = count * s->size;
        char *values = in_order + (at + skipped) * s->size;
        memcpy(m->job->saving ? values : part, m->job->saving ? part : values, (size_t)bytes);
        part += bytes;
        left -= count;
    }
}

/* Between `parts` and `chunk`. */
static void interleave(const mover *m, int64_t chunk) {
    for (int rank = 0; rank < m->ranks; rank++) m->cursors[rank] = m->held[rank].first;
    char *in_order = m->chunk;
    for (span s = {.index = -1}; next_span(m, chunk, &s); in_order += s.values.count * s.size)
        for (int64_t i = 0; i < stripe_count(m, &s); i++) interleave_stripe(m, &s, i, in_order);
}

static idm_status check_weights(const mover *m, const span *s, const char *weights,
                                idm_error *error) {
    const idm_tensor *tensor = s->tensor;
    const int64_t at = idm_first_not_finite(weights, s->dtype, s->values.count, tensor->dtype);
    if (at == s->values.count) return IDM_OK;
    const bool overflows = idm_first_not_finite(weights + at * s->size, s->dtype, 1, s->dtype) == 1;
    const int64_t index = s->values.first + at;
    return idm_fail(error, m->job->saving ? IDM_ERR_NUMERIC : IDM_ERR_DATA,
                    "%s: %stensor '%s' is %s%s at row %" PRId64 ", column %" PRId64, m->job->path,
                    m->job->saving ? "not written, because training diverged: " : "", tensor->name,
                    overflows ? "too large for " : "not finite",
                    overflows ? idm_stored_type_of(tensor->dtype)->name : "", index / tensor->cols,
                    index % tensor->cols);
}

/* Starts `part` on its way to the disk, and takes the part before it out of the page cache. Returns
 * 0 or an errno. */
static int drop_pages(mover *m, idm_extent part) {
    const int fd = m->job->fd;
    const idm_extent last = m->last_part;
    m->last_part = part;
    if (m->job->saving && sync_file_range(fd, part.first, part.count, SYNC_FILE_RANGE_WRITE) != 0)
        return errno;
    if (last.count == 0) return 0;
    if (m->job->saving && sync_file_range(fd, last.first, last.count,
                                          SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                                              SYNC_FILE_RANGE_WAIT_AFTER) != 0)
        return errno;
    (void)posix_fadvise(fd, last.first, last.count, POSIX_FADV_DONTNEED);
    return 0;
}

/* Reads or writes `part` of the file at `*values`, and moves that past it. */
static idm_status move_part(mover *m, idm_extent part, char **values, idm_error *error) {
    const idm_move_job *job = m->job;
    int failure = job->saving ? idm_write_at(job->fd, *values, part.count, part.first)
                              : idm_read_at(job->fd, *values, part.count, part.first);
    if (!failure && m->drops_pages && part.count > 0) failure = drop_pages(m, part);
    *values += part.count;
    if (!failure) return IDM_OK;
    return idm_fail(error, job->saving ? IDM_ERR_IO : IDM_ERR_DATA, "%s: cannot %s: %s", job->path,
                    job->saving ? "write" : "read", strerror(failure));
}

/* Tensors that are neighbours in the file take one call. */
static idm_status move_chunk(mover *m, int64_t chunk, idm_error *error) {
    char *values = m->chunk;
    idm_extent part = {0, 0};
    for (span s = {.index = -1}; next_span(m, chunk, &s);) {
        const int64_t offset = m->job->stored[s.index].offset + s.values.first * s.size;
        if (offset != part.first + part.count) {
            IDM_TRY(move_part(m, part, &values, error));
            part = (idm_extent){offset, 0};
        }
        part.count += s.values.count * s.size;
    }
    return move_part(m, part, &values, error);
}

/* Reads or writes this rank's chunk, and adds it to the checksums. */
static idm_status visit_file(mover *m, int64_t chunk, idm_error *error) {
    IDM_TRY(move_chunk(m, chunk, error));
    const char *values = m->chunk;
    for (span s = {.index = -1}; next_span(m, chunk, &s); values += s.values.count * s.size) {
        const idm_status status =
            s.tensor->kind == IDM_WEIGHTS ? check_weights(m, &s, values, error) : IDM_OK;
        m->has_bad_value = status != IDM_OK;
        IDM_TRY(status);
        m->job->checksums[s.index] +=
            idm_checksum_part(idm_tensor_type(s.tensor, s.dtype), values, s.values.first * s.size,
                              s.values.count * s.size);
    }
    return IDM_OK;
}

static idm_status move_own_values(const mover *m, int64_t round, idm_error *error) {
    idm_channel *channel = m->job->context->channel;
    idm_status status = IDM_OK;
    for (int rank = 0; rank < m->ranks && status == IDM_OK; rank++)
        status = copy_own_values(m, chunk_of(m, rank, round), m->own + m->owns[rank].first, error);
    const idm_status waited = channel->ops->wait(channel, status == IDM_OK ? error : NULL);
    return status == IDM_OK ? waited : status;
}

/* Fails only if the exchange does. A rank whose `*status` is a failure leaves the file alone. */
static idm_status move_round(mover *m, int64_t round, idm_status *status, idm_error *error) {
    idm_comm *comm = m->job->context->comm;
    const int64_t mine = chunk_of(m, m->rank, round);
    measure_round(m, round);
    if (m->job->saving) {
        /* The other ranks need the true values, in which they may find an earlier fault. */
        const idm_status copied = move_own_values(m, round, *status == IDM_OK ? error : NULL);
        if (*status == IDM_OK) *status = copied;
        IDM_TRY(idm_comm_exchange(comm, &(idm_transfer){m->own, m->owns, m->parts, m->held, 1}, 1,
                                  error));
        interleave(m, mine);
    }
    if (*status == IDM_OK) *status = visit_file(m, mine, error);
    if (m->job->saving || m->job->only_checks) return IDM_OK;
    interleave(m, mine);
    IDM_TRY(
        idm_comm_exchange(comm, &(idm_transfer){m->parts, m->held, m->own, m->owns, 1}, 1, error));
    if (*status == IDM_OK) *status = move_own_values(m, round, error);
    return IDM_OK;
}

/* Adds the ranks' checksums up a tree, toward rank 0. `theirs` has room for one rank's. */
static idm_status add_checksums(const mover *m, uint64_t *theirs, idm_error *error) {
    const idm_move_job *job = m->job;
    idm_comm *comm = job->context->comm;
    for (int distance = 1; distance < m->ranks; distance *= 2) {
        const int place = m->rank % (2 * distance);
        const bool receives = place == 0 && m->rank + distance < m->ranks;
        for (int rank = 0; rank < m->ranks; rank++) {
            m->owns[rank] =
                (idm_extent){0, place == distance && rank == m->rank - distance ? job->count : 0};
            m->held[rank] =
                (idm_extent){0, receives && rank == m->rank + distance ? job->count : 0};
        }
        const idm_transfer transfer = {job->checksums, m->owns, theirs, m->held, sizeof *theirs};
        IDM_TRY(idm_comm_exchange(comm, &transfer, 1, error));
        for (int64_t i = 0; i < job->count && receives; i++) job->checksums[i] += theirs[i];
    }
    return IDM_OK;
}

/* The bad value to report is the first in the file, so the ranks before one that has found any go
 * on looking. Every other failure ends the rounds at once, and comes before a bad value. */
static idm_status move_rounds(mover *m, idm_error *error) {
    idm_comm *comm = m->job->context->comm;
    idm_status status = IDM_OK;
    int64_t goes_on = true;
    for (int64_t round = 0; round < m->rounds && goes_on; round++) {
        IDM_TRY(move_round(m, round, &status, error));
        goes_on = status == IDM_OK || (m->has_bad_value && m->rank > 0);
        IDM_TRY(idm_comm_minimum(comm, &goes_on, 1, error));
    }
    return idm_comm_agree_at(comm, status, m->has_bad_value, error);
}

static idm_status move_all(mover *m, idm_error *error) {
    const idm_move_job *job = m->job;
    idm_memory *memory = &m->memory;
    int64_t total = 0, most_copies = 1;
    bool converts = false;
    for (int64_t i = 0; i < job->count; i++) {
        total += stored_bytes(job, i);
        m->drops_pages |= job->tensors[i].exceeds_memory;
        converts |= job->stored[i].dtype != job->tensors[i].dtype;
        if (idm_tensor_has_copies(&job->tensors[i]))
            most_copies =
                idm_max(most_copies, idm_stripe_count(&job->tensors[i], m->ranks, job->saving));
    }
    m->chunk_bytes = MAX_CHUNK_BYTES;
    while (m->chunk_bytes > MIN_CHUNK_BYTES &&
           m->chunk_bytes * m->ranks > idm_min(ROUND_BYTES, 2 * total))
        m->chunk_bytes /= 2;
    m->starts = idm_allocate_host(memory, job->count + 1, sizeof(int64_t));
    m->own = idm_allocate_host(memory, m->ranks, m->chunk_bytes);
    if (converts) m->converted = idm_allocate_host(memory, m->ranks, 2 * m->chunk_bytes);
    m->parts = idm_allocate_host(memory, most_copies, m->chunk_bytes);
    m->chunk = idm_allocate_host(memory, 1, m->chunk_bytes);
    m->owns = idm_allocate_host(memory, m->ranks, sizeof(idm_extent));
    m->held = idm_allocate_host(memory, m->ranks, sizeof(idm_extent));
    m->cursors = idm_allocate_host(memory, m->ranks, sizeof(int64_t));
    uint64_t *theirs = idm_allocate_host(memory, job->count, sizeof *theirs);
    IDM_TRY(idm_agree(job->context->comm,
                      idm_memory_status(memory, "a checkpoint's buffers", error), error));

    /* Writers' chunks are aligned in the file, whose header rank 0 writes too. */
    if (job->saving && job->count > 0) m->starts[0] = job->stored[0].offset % m->chunk_bytes;
    for (int64_t i = 0; i < job->count; i++) {
        m->starts[i + 1] = m->starts[i] + stored_bytes(job, i);
        job->checksums[i] = 0;
    }
    m->rounds = idm_ceil_div(m->starts[job->count], m->chunk_bytes * m->ranks);
    IDM_TRY(move_rounds(m, error));
    return add_checksums(m, theirs, error);
}

idm_status idm_move_tensors(const idm_move_job *job, idm_error *error) {
    const idm_context *context = job->context;
    mover m = {.job = job,
               .rank = context->comm->rank,
               .ranks = context->comm->size,
               .memory.backend = context->backend};
    const idm_status status = move_all(&m, error);
    idm_memory_release(&m.memory);
    return status;
}
