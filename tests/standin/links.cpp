#include "tests/standin/links.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "tests/standin/runtime.hpp"

namespace standin {

constexpr size_t ring_bytes = size_t{64} << 10;

struct alignas(64) Links::Member {
    std::atomic<bool> joined, left;
    int device;
};

struct alignas(64) Links::Link {
    std::atomic<bool> sender_asked, receiver_asked;
    std::atomic<size_t> written, read;
    char ring[ring_bytes];
};

std::string Links::new_name() {
    const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
    return "/idembed-standin-" + std::to_string(getpid()) + "-" + std::to_string(now);
}

Links::Links(std::string name, int size, int rank)
    : name_(std::move(name)), size_(size), rank_(rank) {
    const auto ranks = static_cast<size_t>(size);
    bytes_ = ranks * (sizeof(Member) + ranks * sizeof(Link));
    const int fd = shm_open(name_.c_str(), O_RDWR | O_CREAT, 0600);
    if (fd < 0 || ftruncate(fd, static_cast<off_t>(bytes_)) != 0) fault("no shared memory");
    void *memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (memory == MAP_FAILED) fault("cannot map shared memory");
    memory_ = static_cast<char *>(memory);
}

Links::~Links() {
    shm_unlink(name_.c_str());
    munmap(memory_, bytes_);
}

Links::Member &Links::member(int rank) const { return reinterpret_cast<Member *>(memory_)[rank]; }

Links::Link &Links::link(int from, int to) const {
    return reinterpret_cast<Link *>(&member(size_))[from * size_ + to];
}

/* The name goes as soon as it can, so that a killed job leaves nothing behind. */
void Links::join(int device) {
    member(rank_).device = device;
    member(rank_).joined = true;
    if (all_have_joined()) shm_unlink(name_.c_str());
}

bool Links::all_have_joined() const {
    return std::all_of(&member(0), &member(size_), [](const Member &m) { return m.joined.load(); });
}

bool Links::two_share_a_device() const {
    for (int a = 0; a < size_; a++)
        for (int b = 0; b < a; b++)
            if (member(a).device == member(b).device) return true;
    return false;
}

bool Links::connect(int peer, bool sending) {
    Link &l = sending ? link(rank_, peer) : link(peer, rank_);
    (sending ? l.sender_asked : l.receiver_asked) = true;
    return l.sender_asked && l.receiver_asked;
}

bool Links::send(int peer, Parcel &parcel) {
    Link &l = link(rank_, peer);
    while (parcel.moved < parcel.bytes.size()) {
        const size_t at = l.written % ring_bytes;
        const size_t count = std::min({parcel.bytes.size() - parcel.moved, ring_bytes - at,
                                       ring_bytes - (l.written - l.read)});
        if (count == 0) return false;
        memcpy(l.ring + at, parcel.bytes.data() + parcel.moved, count);
        parcel.moved += count;
        l.written += count;
    }
    return l.read == l.written;
}

bool Links::receive(int peer, Parcel &parcel) {
    Link &l = link(peer, rank_);
    while (parcel.moved < parcel.bytes.size()) {
        const size_t at = l.read % ring_bytes;
        const size_t count =
            std::min({parcel.bytes.size() - parcel.moved, ring_bytes - at, l.written - l.read});
        if (count == 0) return false;
        memcpy(parcel.bytes.data() + parcel.moved, l.ring + at, count);
        parcel.moved += count;
        l.read += count;
    }
    return true;
}

void Links::leave() { member(rank_).left = true; }

bool Links::all_that_joined_have_left() const {
    return std::all_of(&member(0), &member(size_),
                       [](const Member &m) { return m.left || !m.joined; });
}

} // namespace standin
