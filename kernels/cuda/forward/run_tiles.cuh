/* Reduces segments of any length in one launch, for pooling and for the segment ops.
 *
 * The items of work are the segments, which stand for their first runs, and the stretches of
 * runs.cuh, which stand for the later run that may begin in them. So the work is even without being
 * planned, whatever the lengths are. A cell is a few adjacent columns of one item.
 *
 * A warp takes a tile of consecutive cells, 32 in each round. First each lane opens one of the
 * tile's items. That is a chain of dependent loads, which the warp thus waits for only once.
 *
 * A Source says what the segments are:
 *
 *     Segment                       with a `begin` and a `count`
 *     segment_of(entry)             the number of the segment that holds it
 *     open(number)                  a Segment
 *     dim_of(segment)               0 if this launch leaves it alone
 *     rows_of(segment)              an EntryRows
 *     write<Fold>(segment, column, partial) */
#ifndef IDM_KERNELS_CUDA_FORWARD_RUN_TILES_CUH
#define IDM_KERNELS_CUDA_FORWARD_RUN_TILES_CUH

#include "kernels/cuda/forward/runs.cuh"

namespace idm {

/* Small blocks spread a few thousand segments over all multiprocessors. */
constexpr int run_block_threads = 128, run_block_warps = run_block_threads / warp_lanes;

/* Blocks on a multiprocessor, which leave room for the registers of the rows in flight. */
template <class Fold>
constexpr int run_blocks = sizeof(typename Fold::Real) == 4 && Fold::width <= 4 ? 6 : 4;

/* An opened item, in shared memory. */
template <class Source>
struct OpenRun {
    typename Source::Segment segment;
    int64_t run;
    uintptr_t first_row; /* finding it also brings the run's first indices into the L1 cache */
    float first_factor;
    int count; /* of the run's entries, or -1 if the rounds have nothing to do */
    bool is_lone;
};

struct RunTiles {
    static constexpr int max_cells = warp_lanes * warp_lanes, reciprocal_bits = 20;
    static_assert(tuning::entries_per_thread <= warp_lanes);

    RunTree tree;
    int64_t segments;
    int64_t stretch_tiles; /* these come first, and have one round, since later runs are long */
    int rounds;            /* of the other tiles */
    int most_items;        /* in a tile */
    int reciprocal;        /* of tree.vectors, for numbers below max_cells */

    RunTiles(const Gpu &gpu, const RunTree &run_tree, int64_t segment_count, int64_t entries)
        : tree(run_tree), segments(segment_count) {
        if (tree.vectors < 1) tree.vectors = 1;
        stretch_tiles = idm_ceil_div(tree.stretches * tree.vectors, warp_lanes);
        reciprocal = static_cast<int>(idm_ceil_div(1 << reciprocal_bits, tree.vectors));
        const int64_t wave =
            int64_t{gpu.multiprocessors} * run_blocks<Sum<float, 4>> * run_block_threads;
        const int64_t by_length = idm_ceil_div(tuning::entries_per_thread * segments,
                                               idm_max(idm_max(entries, segments), 1));
        rounds = static_cast<int>(
            idm_max(idm_min(by_length, segments * tree.vectors / (tuning::least_waves * wave)), 1));
        while (rounds > 1 && items_in(rounds) > warp_lanes) rounds--;
        most_items = static_cast<int>(idm_max(items_in(rounds), items_in(1)));
    }

    template <class Source>
    Grid grid() const {
        const int64_t tiles =
            stretch_tiles + idm_ceil_div(segments * tree.vectors, int64_t{rounds} * warp_lanes);
        return {idm_ceil_div(tiles, run_block_warps), run_block_threads,
                static_cast<size_t>(run_block_warps * most_items) * sizeof(OpenRun<Source>)};
    }

  private:
    int64_t items_in(int round_count) const {
        const int cells = round_count * warp_lanes;
        return cells % tree.vectors == 0 ? cells / tree.vectors : (cells - 2) / tree.vectors + 2;
    }
};

template <class Fold, class Source>
class RunTile {
  public:
    IDM_DEVICE RunTile(const Source &source, const RunTiles &tiles, int64_t number)
        : source_(source), tiles_(tiles), later_(number < tiles.stretch_tiles),
          cells_((later_ ? 1 : tiles.rounds) * warp_lanes) {
        const int64_t first_cell = (later_ ? number : number - tiles.stretch_tiles) * cells_;
        first_item_ = first_cell / tiles.tree.vectors;
        first_vector_ = first_cell - first_item_ * tiles.tree.vectors;
    }

    /* The whole warp calls this. */
    IDM_DEVICE void reduce() const {
        const bool opens = lane() <= cell_at(cells_ - 1).item;
        Run run = {};
        run.count = -1;
        if (opens && first_item_ + lane() < (later_ ? tiles_.tree.stretches : tiles_.segments))
            open(first_item_ + lane(), run);
        unsigned left = __ballot_sync(~0u, run.count >= 0), lone = 0;
        if (left == 0) return;
        idm_dtype lone_dtype = IDM_FP32;
        if constexpr (takes_lone_rows) {
            const idm_dtype dtype = source_.rows_of(run.segment).dtype;
            lone_dtype = static_cast<idm_dtype>(
                __shfl_sync(~0u, static_cast<int>(dtype), idm_lowest_bit(left)));
            lone = __ballot_sync(~0u, run.count == 1 && !later_ && dtype == lone_dtype);
            if (cells_ == warp_lanes || 2 * __popc(lone) < __popc(left)) lone = 0;
            run.is_lone = lone >> lane() & 1;
            if (run.is_lone) run.count = -1;
            left &= ~lone;
        }
        if (opens) run_of(lane()) = run;
        __syncwarp();
        if constexpr (takes_lone_rows)
            if (lone != 0) write_lone_rows(lone_dtype);
        if (left != 0) fold_runs();
    }

  private:
    using Run = OpenRun<Source>;
    static constexpr int width = Fold::width;
    static constexpr bool takes_lone_rows = std::is_same_v<Fold, Sum<float, 4>>;

    struct Cell {
        int item; /* within the tile */
        int64_t vector;
    };

    static IDM_DEVICE int lane() { return static_cast<int>(threadIdx.x) % warp_lanes; }

    IDM_DEVICE Run &run_of(int item) const {
        return (&shared_as<Run>())[static_cast<int>(threadIdx.x) / warp_lanes * tiles_.most_items +
                                   item];
    }

    IDM_DEVICE Cell cell_at(int number) const {
        const int64_t vectors = tiles_.tree.vectors;
        if (first_vector_ + number < vectors) return {0, first_vector_ + number};
        const auto rest = static_cast<int>(first_vector_ + number - vectors);
        const int whole_items = rest * tiles_.reciprocal >> RunTiles::reciprocal_bits;
        return {1 + whole_items, rest - whole_items * static_cast<int>(vectors)};
    }

    IDM_DEVICE void open(int64_t item, Run &run) const {
        run.segment = source_.open(later_ ? source_.segment_of(item << run_bits) : item);
        run.run = later_ ? item - (run.segment.begin >> run_bits) : 0;
        const int64_t left = run.segment.count - run.run * IDM_RUN;
        if (source_.dim_of(run.segment) == 0 || (later_ && (run.run < 1 || left < 1))) return;
        run.count = static_cast<int>(idm_min(left, IDM_RUN));
        if (left < 1) return;
        const int64_t first = run.segment.begin + run.run * IDM_RUN;
        const EntryRows &rows = source_.rows_of(run.segment);
        if constexpr (takes_lone_rows) {
            float factor[1];
            rows.read_factors(first, 1, factor);
            run.first_factor = factor[0];
        }
        run.first_row = rows.row_of_entry(first);
    }

    /* A segment of one entry keeps only one row in flight, so several rounds go at once. */
    IDM_DEVICE void write_lone_rows(idm_dtype dtype) const {
        constexpr int batch = tuning::lone_entries_in_flight;
        const auto visit = [&](int first, auto use) {
            IDM_UNROLL
            for (int i = 0; i < batch; i++) {
                const int number = first + i * warp_lanes;
                const Cell cell = cell_at(number < cells_ ? number : first);
                const Run &run = run_of(cell.item);
                const int64_t column = cell.vector * width;
                use(i, run, column,
                    number < cells_ && run.is_lone && column < source_.dim_of(run.segment));
            }
        };
        IDM_KEEP_LOOP
        for (int first = lane(); first < cells_; first += batch * warp_lanes) {
            Floats<width> values[batch];
            as_stored<float, width>(dtype, [&](auto stored) {
                using Row = Vector<decltype(stored), width>;
                Row rows[batch];
                visit(first, [&](int i, const Run &run, int64_t column, bool wanted) {
                    rows[i] = read_if(
                        wanted, pointer_to<Row>(run.first_row +
                                                static_cast<uintptr_t>(column) * sizeof stored));
                });
                IDM_UNROLL
                for (int i = 0; i < batch; i++) values[i] = widen(rows[i]);
            });
            visit(first, [&](int i, const Run &run, int64_t column, bool wanted) {
                if (wanted)
                    source_.template write<Fold>(
                        run.segment, column,
                        Fold::step(Fold::identity(), run.first_factor, values[i], 0));
            });
        }
    }

    IDM_DEVICE void fold_runs() const {
        IDM_KEEP_LOOP
        for (int number = lane(); number < cells_; number += warp_lanes) {
            const Cell cell = cell_at(number);
            const Run &run = run_of(cell.item);
            const int64_t column = cell.vector * width;
            if (run.count < 0 || column >= source_.dim_of(run.segment)) continue;
            auto partial = source_.rows_of(run.segment)
                               .template fold_run<Fold>(run.segment.begin + run.run * IDM_RUN,
                                                        run.count, column);
            if (tiles_.tree.template climb<Fold>(run.segment.begin, run.segment.count, run.run,
                                                 cell.vector, partial))
                source_.template write<Fold>(run.segment, column, partial);
        }
    }

    const Source &source_;
    const RunTiles &tiles_;
    const bool later_;
    const int cells_;
    int64_t first_item_, first_vector_;
};

/* The work of one thread, in a grid that `tiles` has given. */
template <class Fold, class Source>
IDM_DEVICE void reduce_tile(const Source &source, const RunTiles &tiles, int64_t thread) {
    RunTile<Fold, Source>(source, tiles, thread / warp_lanes).reduce();
}

} // namespace idm

#endif
