/* What streams and events need to know of a capture. */
#ifndef IDM_STANDIN_GRAPHS_HPP
#define IDM_STANDIN_GRAPHS_HPP

#include <memory>
#include <set>

#include "tests/standin/runtime.hpp"

namespace standin {

struct Capture;

/* A place in a capture, or without one, none. */
struct CapturedPlace {
    std::shared_ptr<Capture> capture;
    std::set<size_t> after; /* every node that comes before it */
};

/* Where the stream's next work would go; null unless the stream is being captured. */
CapturedPlace *captured_end(cudaStream_t stream);

cudaError_t add_node(CapturedPlace &end, Work work);

/* For a wait of which the stream, the place or both are in a capture. */
cudaError_t wait_in_capture(cudaStream_t stream, const CapturedPlace &place);

/* For a call that no capture allows. */
cudaError_t refuse_in_capture(const CapturedPlace &end);

} // namespace standin

#endif
