/* The wires of the NCCL stand-in: memory that the ranks of one host share. It uses no MPI, so a
 * rank that waits here moves none of MPI's messages, as with the real library. */
#ifndef IDM_STANDIN_LINKS_HPP
#define IDM_STANDIN_LINKS_HPP

#include <stddef.h>
#include <stdint.h>

#include <string>
#include <vector>

namespace standin {

/* The bytes that go one way between two ranks in one operation. */
struct Parcel {
    std::vector<char> bytes;
    size_t moved = 0;
};

class Links {
  public:
    /* A name for the memory of one communicator. */
    static std::string new_name();

    Links(std::string name, int size, int rank);
    ~Links();
    Links(const Links &) = delete;
    Links &operator=(const Links &) = delete;

    void join(int device);
    bool all_have_joined() const;
    bool two_share_a_device() const;

    /* Asks for the link to or from `peer`, and returns whether the peer has asked too. */
    bool connect(int peer, bool sending);

    /* These move what they can, and return whether the receiver has all of the parcel. */
    bool send(int peer, Parcel &parcel);
    bool receive(int peer, Parcel &parcel);

    void leave();
    bool all_that_joined_have_left() const;

  private:
    struct Member;
    struct Link;

    Member &member(int rank) const;
    Link &link(int from, int to) const;

    std::string name_;
    int size_, rank_;
    size_t bytes_;
    char *memory_;
};

} // namespace standin

#endif
