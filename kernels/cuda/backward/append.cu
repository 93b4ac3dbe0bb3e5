/* Lays the arrays of several lookups end to end, in one launch. Each array has thread blocks of its
 * own, whose threads stride over it. */
#include "kernels/cuda/backward/backward.cuh"

namespace idm {
namespace {

struct Appends {
    idm_append items[IDM_MAX_APPENDS];
    uint32_t first_blocks[IDM_MAX_APPENDS + 1];
};

__host__ IDM_DEVICE bool moves_vectors(const idm_append &rows) {
    return allows_vectors(static_cast<const float *>(rows.from), rows.stride) &&
           allows_vectors(static_cast<const float *>(rows.to), rows.width);
}

template <int Width>
IDM_DEVICE void copy_rows(const idm_append &rows, int64_t thread, int64_t threads) {
    const auto *from = static_cast<const uint32_t *>(rows.from);
    for (int64_t at = thread * Width; at < rows.count * rows.width; at += threads * Width) {
        const int64_t gap = rows.stride - rows.width;
        store_vector(static_cast<uint32_t *>(rows.to) + at,
                     read_vector<Width>(from + at + (gap != 0 ? at / rows.width * gap : 0)));
    }
}

__global__ void __launch_bounds__(block_threads) append_kernel(Appends appends) {
    int index = 0;
    while (appends.first_blocks[index + 1] <= blockIdx.x) index++;
    const idm_append a = appends.items[index];
    const uint32_t first = appends.first_blocks[index];
    const int64_t thread = int64_t{blockIdx.x - first} * block_threads + threadIdx.x;
    const int64_t threads = int64_t{appends.first_blocks[index + 1] - first} * block_threads;
    if (a.kind == IDM_APPEND_OFFSETS) {
        for (int64_t i = thread; i < a.count; i += threads)
            store(static_cast<int64_t *>(a.to) + i,
                  read(static_cast<const int64_t *>(a.from) + idm_min(i, a.last)) + a.shift);
    } else if (a.kind == IDM_APPEND_LEAVES) {
        for (int64_t i = thread; i < a.count; i += threads)
            store(static_cast<uint32_t *>(a.to) + i,
                  static_cast<uint32_t>(a.shift) +
                      (a.from ? read(static_cast<const uint32_t *>(a.from) + i) : 0));
    } else if (moves_vectors(a)) {
        copy_rows<4>(a, thread, threads);
    } else {
        copy_rows<1>(a, thread, threads);
    }
}

} // namespace

void append(idm_backend *backend, const idm_append_args *args) {
    Gpu &gpu = enter(backend);
    Appends appends = {};
    for (int i = 0; i < args->count; i++) {
        const idm_append &a = appends.items[i] = args->items[i];
        const int64_t items =
            a.kind != IDM_APPEND_ROWS ? a.count : a.count * a.width / (moves_vectors(a) ? 4 : 1);
        appends.first_blocks[i + 1] =
            appends.first_blocks[i] + static_cast<uint32_t>(striding_grid(gpu, items, 8).blocks);
    }
    launch(gpu, "joining several lookups", append_kernel, {appends.first_blocks[args->count]},
           appends);
}

} // namespace idm
