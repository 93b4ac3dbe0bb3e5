/* NCCL for the ranks of one host, and no kinder than its manual and its known issues say:
 *
 * - A communicator starts only when all ranks have joined it, and the first message between two
 *   ranks is queued only when both have asked for it. Nothing ends these waits but an abort.
 * - An operation holds up its stream until every peer has run its side. A thread moves it on while
 *   the host does other things, as a GPU would.
 * - No rank is told of another's failure, nor of its own GPU's.
 * - An abort or a destroy returns only when all ranks have called one. After an abort, kernels that
 *   were queued behind an unfinished operation read what never came, and the GPU fails. */
#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "comm/nccl_library.h"
#include "tests/standin/links.hpp"
#include "tests/standin/runtime.hpp"

using namespace standin;

namespace {

enum Result {
    success,
    cuda_error,
    system_error,
    invalid_argument = 4,
    invalid_usage,
    remote_error,
    in_progress
};

struct Message {
    char *data;
    size_t bytes;
    int peer;
};

/* A group of sends and receives, or an all-reduce. */
struct Operation {
    idm_nccl_comm *comm = nullptr;
    cudaStream_t stream = nullptr;
    std::vector<Message> sends, receives;
    bool sums = false;                      /* what it receives, into the first receive's memory */
    std::vector<Parcel> outgoing, incoming; /* by peer: each message after its size */
    bool is_broken = false, was_aborted = false;
};

struct Group {
    bool open = false;
    int result = success;
    Operation operation;
};

thread_local Group group;
bool break_next_exchange = false;
std::set<const idm_nccl_comm *> communicators; /* under the runtime's lock */

} // namespace

struct idm_nccl_comm {
    idm_nccl_comm(const char *name, int ranks, int own)
        : links(name, ranks, own), size(ranks), rank(own) {}

    Links links;
    int size, rank, device = current_device();
    bool blocking = true, started = false;
    int state = in_progress;
    std::shared_ptr<Operation> unqueued; /* it waits for its connections */
    size_t buffer_bytes = 0;

    std::atomic<bool> aborted = false, closed = false;
    std::atomic<int> unfinished = 0;
    std::thread mover;
    sem_t work = {};
};

namespace {

/* A call that touches the GPU fails once the runtime knows that the GPU has. */
int begin_nccl_call(const char *call, bool touches_gpu) {
    if (call_fails(call)) return system_error;
    return touches_gpu && gpu_failure_is_known() ? cuda_error : success;
}

void check_buffers(const Operation &op) {
    for (const Message &sent : op.sends)
        require_device_memory(sent.data, sent.bytes, "NCCL's input");
    for (const Message &received : op.receives) {
        require_device_memory(received.data, received.bytes, "NCCL's output");
        for (const Message &sent : op.sends)
            if (!op.sums && sent.data < received.data + received.bytes &&
                received.data < sent.data + sent.bytes)
                fault("one NCCL group receives into memory that it sends");
    }
}

void pack(Operation &op) {
    check_buffers(op);
    op.outgoing.resize(static_cast<size_t>(op.comm->size));
    op.incoming.resize(op.outgoing.size());
    for (const Message &sent : op.sends) {
        std::vector<char> &bytes = op.outgoing[static_cast<size_t>(sent.peer)].bytes;
        const auto *size = reinterpret_cast<const char *>(&sent.bytes);
        bytes.insert(bytes.end(), size, size + sizeof sent.bytes);
        bytes.insert(bytes.end(), sent.data, sent.data + sent.bytes);
    }
    for (const Message &received : op.receives) {
        std::vector<char> &bytes = op.incoming[static_cast<size_t>(received.peer)].bytes;
        bytes.resize(bytes.size() + sizeof received.bytes + received.bytes);
    }
    const auto own = static_cast<size_t>(op.comm->rank);
    if (op.outgoing[own].bytes.size() != op.incoming[own].bytes.size())
        fault("a rank's ncclSend and ncclRecv for itself do not match");
}

bool has_travelled(Operation &op) {
    op.was_aborted = op.comm->aborted;
    if (op.was_aborted) return true;
    if (op.is_broken) return false;
    bool done = true;
    for (size_t peer = 0; peer < op.outgoing.size(); peer++) {
        done &= op.comm->links.send(static_cast<int>(peer), op.outgoing[peer]);
        done &= op.comm->links.receive(static_cast<int>(peer), op.incoming[peer]);
    }
    return done;
}

/* As in a ring, each part of the values is summed from another rank onwards. */
void sum_over_members(const std::vector<const char *> &parts, const Message &to) {
    const size_t ranks = parts.size(), count = to.bytes / sizeof(float);
    for (size_t i = 0; i < count; i++) {
        float sum = 0.0f;
        for (size_t hop = 0; hop < ranks; hop++) {
            float value = 0.0f;
            memcpy(&value, parts[(i * ranks / count + hop) % ranks] + i * sizeof value,
                   sizeof value);
            sum = hop == 0 ? value : sum + value;
        }
        memcpy(to.data + i * sizeof sum, &sum, sizeof sum);
    }
}

void unpack(const Operation &op) {
    if (op.was_aborted) return;
    std::vector<const char *> next(op.incoming.size()), parts;
    for (size_t peer = 0; peer < next.size(); peer++) next[peer] = op.incoming[peer].bytes.data();
    for (const Message &received : op.receives) {
        const char *&at = next[static_cast<size_t>(received.peer)];
        size_t sent = 0;
        memcpy(&sent, at, sizeof sent);
        if (sent != received.bytes)
            fault("ncclRecv of %zu bytes met ncclSend of %zu", received.bytes, sent);
        parts.push_back(at + sizeof sent);
        at += sizeof sent + sent;
        if (!op.sums) memcpy(received.data, parts.back(), sent);
    }
    if (op.sums) sum_over_members(parts, op.receives.front());
}

int queue(const std::shared_ptr<Operation> &op) {
    idm_nccl_comm *comm = op->comm;
    op->is_broken = std::exchange(break_next_exchange, false);
    const auto passes = [op] {
        const bool done = gpu_is_halted() || has_travelled(*op);
        if (done) op->comm->unfinished--;
        return done;
    };
    if (enqueue(op->stream, [op] { pack(*op); }) != cudaSuccess) return cuda_error;
    for (const idm_nccl_comm *other : communicators)
        if (other != comm && other->device == comm->device && other->unfinished > 0)
            count(&idm_standin_counts::overlapping_transfers);
    communicators.insert(comm);
    comm->unfinished++;
    enqueue_gate(op->stream, passes);
    enqueue(op->stream, [op] { unpack(*op); });
    sem_post(&comm->work);
    return op->is_broken ? remote_error : success;
}

/* Returns whether the peers have asked for them too. */
bool ask_for_links(const Operation &op) {
    bool connected = true;
    for (const Message &sent : op.sends) connected &= op.comm->links.connect(sent.peer, true);
    for (const Message &received : op.receives)
        connected &= op.comm->links.connect(received.peer, false);
    return connected;
}

/* A nonblocking call's work is done only when the caller asks how it went, so that a kernel which
 * is queued before then overtakes it. */
int advance(idm_nccl_comm *comm) {
    const auto lock = lock_runtime();
    if (comm->state != in_progress) return comm->state;
    if (!comm->started && comm->links.all_have_joined()) {
        comm->started = true;
        comm->state = comm->links.two_share_a_device() ? invalid_usage : success;
    } else if (comm->unqueued && ask_for_links(*comm->unqueued)) {
        comm->state = queue(std::exchange(comm->unqueued, nullptr));
    }
    return comm->state;
}

int finish_call(idm_nccl_comm *comm) {
    if (!comm->blocking) return in_progress;
    while (advance(comm) == in_progress) nap();
    return comm->state == remote_error ? success : comm->state;
}

int submit(Operation operation) {
    idm_nccl_comm *comm = operation.comm;
    if (comm->state == in_progress) fault("an NCCL call comes before the last one has ended");
    if (comm->state != success) return comm->state;
    comm->unqueued = std::make_shared<Operation>(std::move(operation));
    comm->state = in_progress;
    ask_for_links(*comm->unqueued);
    return finish_call(comm);
}

void move_operations(idm_nccl_comm *comm) {
    while (!comm->closed) {
        sem_wait(&comm->work);
        while (comm->unfinished > 0 && !run_through_gates()) nap();
    }
}

int get_unique_id(idm_nccl_id *id) {
    if (const int result = begin_nccl_call("ncclGetUniqueId", false)) return result;
    const std::string name = Links::new_name();
    memcpy(id->bytes, name.c_str(), name.size() + 1);
    return success;
}

int comm_init_rank_config(idm_nccl_comm **out, int size, idm_nccl_id id, int rank,
                          idm_nccl_config *config) {
    *out = nullptr;
    if (const int result = begin_nccl_call("ncclCommInitRankConfig", true)) return result;
    if (id.bytes[0] != '/' || rank < 0 || rank >= size) return invalid_argument;
    auto *comm = *out = new idm_nccl_comm(id.bytes, size, rank);
    comm->blocking = config->blocking != 0;
    comm->buffer_bytes = static_cast<size_t>(setting("IDM_STANDIN_NCCL_MEMORY", 0));
    occupy(comm->device, static_cast<ptrdiff_t>(comm->buffer_bytes));
    sem_init(&comm->work, 0, 0);
    comm->mover = std::thread(move_operations, comm);
    comm->links.join(comm->device);
    return finish_call(comm);
}

int close_comm(idm_nccl_comm *comm, int result) {
    comm->closed = true;
    sem_post(&comm->work);
    comm->mover.join();
    while (comm->unfinished > 0 && !run_through_gates()) nap();
    comm->links.leave();
    while (!comm->links.all_that_joined_have_left()) nap();
    occupy(comm->device, -static_cast<ptrdiff_t>(comm->buffer_bytes));
    sem_destroy(&comm->work);
    const auto lock = lock_runtime();
    communicators.erase(comm);
    delete comm;
    return result;
}

int comm_abort(idm_nccl_comm *comm) {
    const int result = begin_nccl_call("ncclCommAbort", false);
    if (comm->unfinished > 0) doom_work_behind_gates();
    comm->aborted = true;
    return close_comm(comm, result);
}

int comm_destroy(idm_nccl_comm *comm) {
    if (comm->state != success) fault("ncclCommDestroy of a communicator that is not ready");
    return close_comm(comm, begin_nccl_call("ncclCommDestroy", false));
}

int comm_get_async_error(idm_nccl_comm *comm, int *result) {
    if (const int failure = begin_nccl_call("ncclCommGetAsyncError", false)) comm->state = failure;
    *result = advance(comm);
    return success;
}

int group_start() {
    if (const int result = begin_nccl_call("ncclGroupStart", false)) return result;
    if (group.open) fault("NCCL groups are nested, or one was left open");
    group.open = true;
    return success;
}

int add(const char *call, std::vector<Message> &list, const Message &message, int type,
        idm_nccl_comm *comm, void *stream) {
    if (!group.open) fault("outside a group, a send or a receive can block for ever");
    Operation &op = group.operation;
    if (const int result = begin_nccl_call(call, false)) return group.result = result;
    if (type != IDM_NCCL_UINT8 || message.peer < 0 || message.peer >= comm->size)
        return group.result = invalid_argument;
    if (op.comm && (op.comm != comm || op.stream != stream)) return group.result = invalid_usage;
    op.comm = comm;
    op.stream = static_cast<cudaStream_t>(stream);
    list.push_back(message);
    return success;
}

int send(const void *data, size_t count, int type, int peer, idm_nccl_comm *comm, void *stream) {
    return add("ncclSend", group.operation.sends,
               {static_cast<char *>(const_cast<void *>(data)), count, peer}, type, comm, stream);
}

int recv(void *data, size_t count, int type, int peer, idm_nccl_comm *comm, void *stream) {
    return add("ncclRecv", group.operation.receives, {static_cast<char *>(data), count, peer}, type,
               comm, stream);
}

int group_end() {
    if (!group.open) return invalid_usage;
    Group closed = std::exchange(group, {});
    if (const int result = begin_nccl_call("ncclGroupEnd", true)) return result;
    if (closed.result != success || !closed.operation.comm) return closed.result;
    return submit(std::move(closed.operation));
}

int all_reduce(const void *from, void *to, size_t count, int type, int op, idm_nccl_comm *comm,
               void *stream) {
    if (group.open) fault("an NCCL group was left open");
    if (const int result = begin_nccl_call("ncclAllReduce", true)) return result;
    if (type != IDM_NCCL_FLOAT32 || op != IDM_NCCL_SUM) return invalid_argument;
    if (count == 0) return success;
    Operation sum;
    sum.comm = comm;
    sum.stream = static_cast<cudaStream_t>(stream);
    sum.sums = true;
    for (int peer = 0; peer < comm->size; peer++) {
        sum.sends.push_back(
            {static_cast<char *>(const_cast<void *>(from)), count * sizeof(float), peer});
        sum.receives.push_back({static_cast<char *>(to), count * sizeof(float), peer});
    }
    return submit(std::move(sum));
}

const char *get_error_string(int result) {
    switch (result) {
    case cuda_error:
        return "unhandled cuda error";
    case system_error:
        return "unhandled system error";
    case invalid_argument:
        return "invalid argument";
    case invalid_usage:
        return "invalid usage";
    case remote_error:
        return "remote process exited or there was a network error";
    default:
        return "no error";
    }
}

const char *get_last_error(idm_nccl_comm * /*comm*/) { return ""; }

} // namespace

const idm_nccl *idm_nccl_load(idm_error *why_not) {
    static const idm_nccl functions = {get_unique_id,
                                       comm_init_rank_config,
                                       comm_destroy,
                                       comm_abort,
                                       comm_get_async_error,
                                       group_start,
                                       group_end,
                                       send,
                                       recv,
                                       all_reduce,
                                       get_error_string,
                                       get_last_error};
    if (setting("IDM_STANDIN_NCCL", 1) != 0) return &functions;
    if (why_not) *why_not = {"cannot load NCCL: the stand-in has none"};
    return nullptr;
}

void idm_standin_break_next_exchange(void) { break_next_exchange = true; }
