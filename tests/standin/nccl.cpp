/* NCCL over point-to-point messages in MPI_COMM_WORLD, for any subset of its ranks. A communicator
 * of one rank makes no MPI call.
 *
 * A group runs when it is closed, with all that its stream holds before it. Were it left until a
 * wait, a rank that waits would hang on one that goes on to a host collective, as no GPU would. */
#include <mpi.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "comm/nccl_library.h"
#include "tests/standin/runtime.hpp"
#include "tests/standin/standin.h"

using namespace standin;

namespace {

enum Result { success = 0, cuda_error = 1, invalid_argument = 4, invalid_usage = 5, remote_error };

constexpr int data_tag = 20000, first_start_tag = data_tag + 1, start_tags = 10000;
constexpr size_t max_message_bytes = size_t{1} << 30;

struct Rendezvous {
    int world_rank, tag;
};

struct Member {
    int rank, world_rank, device;
};

struct Message {
    char *data;
    size_t bytes;
    int peer;
};

struct Group {
    bool open = false;
    idm_nccl_comm *comm = nullptr;
    cudaStream_t stream = nullptr;
    std::vector<Message> sends, receives;
};

thread_local Group group;
bool break_next_exchange = false;

} // namespace

struct idm_nccl_comm {
    int rank;
    std::vector<Member> members;
    cudaStream_t held_stream;
};

namespace {

int own_world_rank() {
    int started = 0, rank = 0;
    MPI_Initialized(&started);
    if (started) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

int get_unique_id(idm_nccl_id *id) {
    const auto lock = lock_runtime();
    static int issued = 0;
    const Rendezvous rendezvous = {own_world_rank(), first_start_tag + issued++ % start_tags};
    memcpy(id->bytes, &rendezvous, sizeof rendezvous);
    return success;
}

/* Everyone reports to the rank that made the id, which answers with the whole list. */
std::vector<Member> meet(Rendezvous at, Member self, int size) {
    std::vector<Member> members(static_cast<size_t>(size), self);
    const int list_bytes = size * static_cast<int>(sizeof self);
    if (self.world_rank != at.world_rank) {
        MPI_Sendrecv(&self, sizeof self, MPI_BYTE, at.world_rank, at.tag, members.data(),
                     list_bytes, MPI_BYTE, at.world_rank, data_tag, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        return members;
    }
    for (int i = 1; i < size; i++) {
        Member other = {};
        MPI_Recv(&other, sizeof other, MPI_BYTE, MPI_ANY_SOURCE, at.tag, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        members.at(static_cast<size_t>(other.rank)) = other;
    }
    for (const Member &member : members)
        if (member.rank != self.rank)
            MPI_Send(members.data(), list_bytes, MPI_BYTE, member.world_rank, data_tag,
                     MPI_COMM_WORLD);
    return members;
}

int comm_init_rank(idm_nccl_comm **comm, int size, idm_nccl_id id, int rank) {
    Rendezvous at = {};
    memcpy(&at, id.bytes, sizeof at);
    if (at.tag < first_start_tag || rank < 0 || rank >= size) return invalid_argument;
    std::vector<Member> members = meet(at, {rank, own_world_rank(), current_device()}, size);
    for (const Member &a : members)
        for (const Member &b : members)
            if (a.rank != b.rank && a.device == b.device) return invalid_usage;
    *comm = new idm_nccl_comm{rank, std::move(members), nullptr};
    return success;
}

int comm_abort(idm_nccl_comm *comm) {
    const auto lock = lock_runtime();
    if (comm->held_stream) hold(comm->held_stream, false);
    delete comm;
    return success;
}

int comm_destroy(idm_nccl_comm *comm) {
    if (comm->held_stream) fault("ncclCommDestroy waits for ever on a failed communicator");
    return comm_abort(comm);
}

int comm_get_async_error(idm_nccl_comm *comm, int *result) {
    *result = comm->held_stream ? remote_error : success;
    return success;
}

int group_start() {
    if (group.open) fault("NCCL groups are nested, or one was left open");
    group.open = true;
    return success;
}

void append(std::vector<Message> &list, const Message &message) {
    for (size_t done = 0; done < message.bytes; done += max_message_bytes)
        list.push_back(
            {message.data + done, std::min(message.bytes - done, max_message_bytes), message.peer});
}

int add(std::vector<Message> &list, const Message &message, int type, idm_nccl_comm *comm,
        void *stream) {
    if (!group.open) fault("outside a group, a send or a receive can block for ever");
    if (type != IDM_NCCL_UINT8 || static_cast<size_t>(message.peer) >= comm->members.size())
        return invalid_argument;
    if (group.comm && (group.comm != comm || group.stream != stream)) return invalid_usage;
    group.comm = comm;
    group.stream = static_cast<cudaStream_t>(stream);
    append(list, message);
    return success;
}

int send(const void *data, size_t count, int type, int peer, idm_nccl_comm *comm, void *stream) {
    return add(group.sends, {static_cast<char *>(const_cast<void *>(data)), count, peer}, type,
               comm, stream);
}

int recv(void *data, size_t count, int type, int peer, idm_nccl_comm *comm, void *stream) {
    return add(group.receives, {static_cast<char *>(data), count, peer}, type, comm, stream);
}

void check_buffers(const Group &closed) {
    for (const Message &sent : closed.sends)
        require_device_memory(sent.data, sent.bytes, "ncclSend");
    for (const Message &received : closed.receives) {
        require_device_memory(received.data, received.bytes, "ncclRecv");
        for (const Message &sent : closed.sends)
            if (sent.data < received.data + received.bytes &&
                received.data < sent.data + sent.bytes)
                fault("one NCCL group receives into memory that it sends");
    }
}

void copy_to_self(const Group &closed) {
    const auto is_own = [&](const Message &message) { return message.peer == closed.comm->rank; };
    auto sent = std::find_if(closed.sends.begin(), closed.sends.end(), is_own);
    for (const Message &received : closed.receives) {
        if (!is_own(received)) continue;
        if (sent == closed.sends.end() || sent->bytes != received.bytes)
            fault("an ncclRecv from the rank itself has no ncclSend of its size");
        memcpy(received.data, sent->data, sent->bytes);
        sent = std::find_if(sent + 1, closed.sends.end(), is_own);
    }
    if (sent != closed.sends.end()) fault("an ncclSend to the rank itself has no ncclRecv");
}

void exchange_with_others(const Group &closed) {
    const idm_nccl_comm &comm = *closed.comm;
    std::vector<MPI_Request> requests;
    std::vector<int> expected;
    const auto post = [&](auto start, const Message &message) {
        start(message.data, static_cast<int>(message.bytes), MPI_BYTE,
              comm.members[static_cast<size_t>(message.peer)].world_rank, data_tag, MPI_COMM_WORLD,
              &requests.emplace_back());
    };
    for (const Message &message : closed.receives) {
        if (message.peer == comm.rank) continue;
        post(MPI_Irecv, message);
        expected.push_back(static_cast<int>(message.bytes));
    }
    for (const Message &message : closed.sends)
        if (message.peer != comm.rank) post(MPI_Isend, message);
    if (requests.empty()) return;

    std::vector<MPI_Status> statuses(requests.size());
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), statuses.data());
    for (size_t i = 0; i < expected.size(); i++) {
        int bytes = 0;
        MPI_Get_count(&statuses[i], MPI_BYTE, &bytes);
        if (bytes != expected[i])
            fault("ncclRecv of %d bytes met ncclSend of %d", expected[i], bytes);
    }
}

template <class Work>
int run_collective(idm_nccl_comm *comm, cudaStream_t stream, Work work) {
    const auto lock = lock_runtime();
    if (std::exchange(break_next_exchange, false)) comm->held_stream = stream;
    if (comm->held_stream) {
        hold(stream, true);
        return success;
    }
    if (enqueue(stream, work) != cudaSuccess) return cuda_error;
    run_queued(stream);
    return success;
}

int group_end() {
    if (!group.open) return invalid_usage;
    const Group closed = std::exchange(group, {});
    if (!closed.comm) return success;
    return run_collective(closed.comm, closed.stream, [&closed] {
        check_buffers(closed);
        copy_to_self(closed);
        exchange_with_others(closed);
    });
}

/* As in a ring, each part of the values is summed from another rank onwards. */
void sum_over_members(idm_nccl_comm *comm, const float *from, float *to, size_t count) {
    const size_t ranks = comm->members.size(), bytes = count * sizeof(float);
    std::vector<float> mine(from, from + count), all(ranks * count);
    Group trade;
    trade.comm = comm;
    for (size_t peer = 0; peer < ranks; peer++) {
        append(trade.sends, {reinterpret_cast<char *>(mine.data()), bytes, static_cast<int>(peer)});
        append(trade.receives, {reinterpret_cast<char *>(all.data() + peer * count), bytes,
                                static_cast<int>(peer)});
    }
    copy_to_self(trade);
    exchange_with_others(trade);
    for (size_t i = 0; i < count; i++) {
        const size_t first = i * ranks / count;
        to[i] = all[first * count + i];
        for (size_t hop = 1; hop < ranks; hop++) to[i] += all[(first + hop) % ranks * count + i];
    }
}

int all_reduce(const void *from, void *to, size_t count, int type, int op, idm_nccl_comm *comm,
               void *stream) {
    if (group.open) fault("an NCCL group was left open");
    if (type != IDM_NCCL_FLOAT32 || op != IDM_NCCL_SUM) return invalid_argument;
    if (count == 0) return success;
    return run_collective(comm, static_cast<cudaStream_t>(stream), [=] {
        require_device_memory(from, count * sizeof(float), "ncclAllReduce");
        require_device_memory(to, count * sizeof(float), "ncclAllReduce");
        sum_over_members(comm, static_cast<const float *>(from), static_cast<float *>(to), count);
    });
}

const char *get_error_string(int result) {
    switch (result) {
    case cuda_error:
        return "unhandled cuda error";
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

} // namespace

const idm_nccl *idm_nccl_load(idm_error * /*why_not*/) {
    static const idm_nccl functions = {
        get_unique_id, comm_init_rank, comm_destroy, comm_abort, comm_get_async_error, group_start,
        group_end,     send,           recv,         all_reduce, get_error_string};
    return &functions;
}

void idm_standin_break_next_exchange(void) { break_next_exchange = true; }
