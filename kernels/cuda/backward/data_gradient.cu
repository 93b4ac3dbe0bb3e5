/* The gradient of a segment sum, mean or sqrtn for its data: the terms are sorted by row and summed
 * like a table's, and each row of the output is written once. */
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/backward/entries.cuh"
#include "kernels/cuda/backward/row_terms.cuh"
#include "kernels/cuda/backward/term_sums.cuh"

namespace idm {
namespace {

constexpr int max_tile_rows = 2048, blocks_per_multiprocessor = 4;

/* Pieces are cut for an even spread over the blocks. One long segment can put most of a row's terms
 * into one piece, which is then cut again. That takes one more launch, so small calls go
 * without. */
constexpr int64_t min_terms_for_second_cut = 1 << 18, max_light_terms = 1024;

struct Layout {
    RowTerms terms;
    idm_groups groups;         /* for the compact form only */
    LongSegments long_rows;    /* each is named by its group, in the compact form */
    LongSegments heavy_pieces; /* each is named by its piece of a long row */
};

template <class Stored, int Width>
struct RowJob {
    using Fold = SumFold<Stored, Width>;
    using Real = RealOf<Stored>;

    Layout layout;
    const Stored *gradient;
    Stored *out;
    int64_t dim;

    IDM_DEVICE int64_t dim_of(uint32_t /*name*/) const { return dim; }
    IDM_DEVICE const Stored *vectors() const { return gradient; }
    IDM_DEVICE size_t vector_bytes() const { return static_cast<size_t>(dim) * sizeof(Stored); }

    IDM_DEVICE const uint32_t *source_at(int64_t i) const {
        return element_at<uint32_t>(layout.terms.segments, i);
    }

    template <int Count>
    IDM_DEVICE void read_factors(int64_t first, uint32_t count, Real (&factors)[Count]) const {
        IDM_UNROLL
        for (uint32_t i = 0; i < Count; i++) factors[i] = 1;
        if (!layout.terms.factors) return;
        IDM_UNROLL
        for (uint32_t i = 0; i < Count; i++)
            factors[i] = read_if(i < count, element_at<Real>(layout.terms.factors, first + i));
    }

    template <int Count>
    IDM_DEVICE void find_blocks(const uint32_t (&segments)[Count], uint32_t /*count*/,
                                uint32_t (&blocks)[Count]) const {
        IDM_UNROLL
        for (int i = 0; i < Count; i++) blocks[i] = segments[i] / IDM_BLOCK;
    }

    IDM_DEVICE bool defers(const Team &team, const LongSegment *owner, uint32_t piece,
                           Terms terms) const {
        if (layout.heavy_pieces.max_segments == 0 || terms.count <= max_light_terms ||
            uint64_t{terms.count / 4} * read(&owner->pieces) <= read(&owner->terms.count))
            return false;
        if (team.lane == 0) layout.heavy_pieces.add(cut_into_pieces(*this, team, piece, terms));
        return true;
    }

    template <class SumAt>
    IDM_DEVICE void write_row(const Team &team, int64_t row, SumAt sum_at) const {
        IDM_KEEP_LOOP
        for (int64_t column = int64_t{team.lane} * Width; column < dim;
             column += int64_t{team.lanes} * Width)
            store_rounded(out + row * dim + column, Fold::end(sum_at(column)));
    }

    template <class SumAt>
    IDM_DEVICE void finish(const Team &team, const LongSegment *owner, SumAt sum_at) const {
        write_row(team,
                  layout.groups.count
                      ? read(&owner->name)
                      : static_cast<int64_t>(layout.terms.rows[read(&owner->terms.first)]),
                  sum_at);
    }
};

/* The second cut. A heavy piece's sum goes on up the tree of its row. */
template <class Job>
struct HeavyPieceJob : Job {
    IDM_DEVICE bool defers(const Team &, const LongSegment *, uint32_t, Terms) const {
        return false;
    }

    template <class SumAt>
    IDM_DEVICE void finish(const Team &team, const LongSegment *heavy, SumAt sum_at) const {
        constexpr int width = Job::Fold::width;
        const Job &job = *this;
        const LongSegments &rows = job.layout.long_rows;
        const uint32_t piece = read(&heavy->name);
        IDM_KEEP_LOOP
        for (int64_t column = int64_t{team.lane} * width; column < job.dim;
             column += int64_t{team.lanes} * width)
            store_vector(rows.sum_of<typename Job::Real>(piece) + column, sum_at(column));
        add_piece(job, team, rows, rows.owner_of(piece), piece);
    }
};

/* The first position whose key is at least `row`. A warp probes 32 places at a time. */
IDM_DEVICE int64_t first_term_from(const SortedKeys &keys, int64_t row) {
    const int lane = static_cast<int>(threadIdx.x) % warp_lanes;
    int64_t begin = 0, end = keys.count;
    while (begin < end) {
        const int64_t step = idm_ceil_div(end - begin, warp_lanes);
        const int64_t probe = begin + (lane + 1) * step - 1;
        const bool before = probe < end && keys[probe] < static_cast<uint64_t>(row);
        begin = idm_min(begin + __popc(__ballot_sync(~0u, before)) * step, end);
        end = idm_min(begin + step - 1, end);
    }
    return begin;
}

/* In shared memory: where the terms of a tile begin and end, and then those of each of its rows. */
struct Bounds {
    uint32_t at[2];
};

/* By a whole thread block. It reads all keys of the tile, unless a search per row costs less. */
IDM_DEVICE void find_rows(const SortedKeys &keys, int64_t first_row, int rows, Bounds *tile) {
    const int thread = static_cast<int>(threadIdx.x), warp = thread / warp_lanes;
    Bounds *of_row = tile + 1;
    if (warp < 2) {
        const int64_t position = first_term_from(keys, first_row + int64_t{warp} * rows);
        if (thread % warp_lanes == 0) tile->at[warp] = static_cast<uint32_t>(position);
    }
    for (int row = thread; row < rows; row += block_threads) of_row[row] = {};
    __syncthreads();
    const int64_t begin = tile->at[0], end = tile->at[1];
    const auto row_at = [&](int64_t i) {
        return static_cast<int>(static_cast<int64_t>(keys[i]) - first_row);
    };
    if (end - begin <= 16 * idm_max(rows, block_threads)) {
        for (int64_t i = begin + thread; i < end; i += block_threads) {
            const int row = row_at(i), before = i > begin ? row_at(i - 1) : -1;
            if (row != before) of_row[row].at[0] = static_cast<uint32_t>(i);
            if (row != before && before >= 0) of_row[before].at[1] = static_cast<uint32_t>(i);
            if (i + 1 == end) of_row[row].at[1] = static_cast<uint32_t>(end);
        }
    } else {
        for (int row = thread; row < rows; row += block_threads) {
            of_row[row].at[1] = static_cast<uint32_t>(
                first_where(begin, end, [&](int64_t i) { return row_at(i) > row; }));
            if (row == 0) of_row[0].at[0] = static_cast<uint32_t>(begin);
            if (row + 1 < rows) of_row[row + 1].at[0] = of_row[row].at[1];
        }
    }
    __syncthreads();
}

/* A thread block per tile of the output's rows, and a team per row. Long rows are only listed. */
template <class Job>
__global__ void __launch_bounds__(block_threads, blocks_per_multiprocessor)
    sum_short_rows(Job job, const idm_fault *fault, int64_t data_rows, int tile_rows,
                   int lane_bits) {
    if (has_fault(fault)) return;
    const Team team(lane_bits);
    const idm_groups &groups = job.layout.groups;
    const int64_t first_row = int64_t{blockIdx.x} * tile_rows;
    const auto rows = static_cast<int>(idm_max(
        idm_min((groups.count ? read(groups.count) : data_rows) - first_row, tile_rows), 0));
    Bounds *tile = &shared_as<Bounds>();
    if (!groups.count) find_rows(job.layout.terms.rows, first_row, rows, tile);
    for (int row = static_cast<int>(threadIdx.x) >> lane_bits; row < rows;
         row += block_threads >> lane_bits) {
        const Terms terms = groups.count ? Terms::of_group(groups, first_row + row)
                                         : Terms::between(tile[row + 1].at[0], tile[row + 1].at[1]);
        if (terms.count <= max_short_terms)
            job.write_row(team, first_row + row,
                          [&](int64_t column) { return fold_terms<true>(job, terms, column); });
        else if (team.lane == 0)
            job.layout.long_rows.add(
                cut_into_pieces(job, team, static_cast<uint32_t>(first_row + row), terms));
    }
}

__global__ void __launch_bounds__(block_threads)
    list_rows(idm_segment_gradient_args args, idm_groups groups) {
    const int64_t count = has_fault(args.fault) ? 0 : read(groups.count);
    if (thread_index() == 0) store(args.unique_count, count);
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        const uint64_t row = read(groups.keys + i);
        if (args.segments.indices.type == IDM_INT32)
            store(static_cast<uint32_t *>(args.unique) + i, static_cast<uint32_t>(row));
        else
            store(static_cast<uint64_t *>(args.unique) + i, row);
    }
}

template <class Stored, int Width>
void sum_rows(Gpu &gpu, const idm_segment_gradient_args &args, const Layout &layout) {
    using Job = RowJob<Stored, Width>;
    const Job job = {layout, static_cast<const Stored *>(args.gradient),
                     static_cast<Stored *>(args.out), args.rows.dim};
    const int lane_bits = lane_bits_for(job.dim, Width);
    const int64_t rows =
        args.unique_count ? idm_min(args.segments.rows, args.segments.entries) : args.segments.rows;
    /* Two waves: each tile pays for a search, but smaller ones even out the load. */
    const int64_t share = idm_ceil_div(idm_max(rows, 1), int64_t{2} * blocks_per_multiprocessor *
                                                             gpu.multiprocessors);
    const auto tile_rows =
        static_cast<int>(idm_min(idm_round_up(share, block_threads >> lane_bits), max_tile_rows));
    launch(gpu, summing_step, sum_short_rows<Job>,
           {idm_ceil_div(rows, tile_rows), block_threads,
            static_cast<size_t>(tile_rows + 1) * sizeof(Bounds)},
           job, args.fault, rows, tile_rows, lane_bits);
    sum_pieces_of(gpu, job, layout.long_rows, lane_bits);
    sum_pieces_of(gpu, HeavyPieceJob<Job>{job}, layout.heavy_pieces, lane_bits);
}

idm_groups list_groups(Gpu &gpu, const SortedKeys &rows, Scratch &scratch) {
    const idm_groups groups = {rows.count, nullptr, scratch.take<uint64_t>(rows.count),
                               scratch.take<int64_t>(rows.count + 1), scratch.take<int64_t>(1)};
    scratch.take<char>(select_heads(gpu, rows, groups, scratch) - scratch.used());
    return groups;
}

} // namespace

int64_t data_gradient(idm_backend *backend, const idm_segment_gradient_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    const idm_rows &rows = args->rows;
    const int64_t entries = args->segments.entries;
    if (entries == 0) {
        const int64_t bytes = args->segments.rows * rows.dim * idm_dtype_bytes(rows.dtype);
        if (scratch && args->unique_count)
            clear(gpu, args->unique_count, sizeof *args->unique_count);
        else if (scratch && bytes > 0)
            clear(gpu, args->out, static_cast<size_t>(bytes));
        return 0;
    }
    Scratch memory(scratch);
    if (args->atomics) return scatter_data_gradient(gpu, *args, memory);

    /* Without indices, no row has two terms. */
    const int64_t sorted = args->segments.indices.data ? entries : 0;
    const int64_t cut_twice = sorted >= min_terms_for_second_cut ? sorted : 0;
    const RowTerms terms = sort_by_row(gpu, *args, memory);
    Layout layout = {terms,
                     args->unique_count ? list_groups(gpu, terms.rows, memory) : idm_groups{},
                     long_groups_in(memory, sorted, rows.dim, rows.dtype),
                     {memory, cut_twice / max_light_terms, cut_twice / min_terms_per_piece,
                      rows.dim, rows.dtype}};
    LongSegments::start(gpu, memory, {&layout.long_rows, &layout.heavy_pieces});
    if (!scratch) return memory.used();

    if (args->unique_count)
        launch(gpu, "listing rows", list_rows, striding_grid(gpu, entries), *args, layout.groups);
    with_gradient_type(*args, {args->out}, [&](auto type) {
        sum_rows<typename decltype(type)::Stored, decltype(type)::width>(gpu, *args, layout);
    });
    return memory.used();
}

} // namespace idm
