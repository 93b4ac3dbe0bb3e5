/* A run is up to 64 adjacent entries of a segment, and a segment's sum is a binary tree over its
 * runs. This file has the sum of one run and the tree; run_tiles.cuh gives the runs to threads. */
#ifndef IDM_KERNELS_CUDA_FORWARD_RUNS_CUH
#define IDM_KERNELS_CUDA_FORWARD_RUNS_CUH

#include "kernels/cuda/forward/folds.cuh"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/cuda/tuning.cuh"

namespace idm {

constexpr int run_bits = 6;
static_assert(IDM_RUN == 1 << run_bits);

/* The tree over a segment's runs. Each node is computed by the thread whose child is ready last, so
 * no thread waits. Timing decides which thread that is, but not what it computes.
 *
 * A stretch is 64 entries, counted from the start of all. At most one run begins in a stretch that
 * is not its segment's first, so the stretches give the nodes their places. */
struct RunTree {
    int64_t stretches;  /* 0 if no segment can have a second run */
    int64_t vectors;    /* threads for a row; at most the dim that the scratch was cut for */
    uint32_t *arrivals; /* zero before a launch, and again after it */
    void *nodes;

    RunTree(Scratch &scratch, int64_t entries, int64_t dim, int64_t bytes_per_column)
        : stretches(entries > IDM_RUN ? idm_ceil_div(entries, IDM_RUN) : 0), vectors(dim),
          arrivals(scratch.take<uint32_t>(idm_size_mul(stretches, dim))),
          nodes(scratch.take<char>(
              idm_size_mul(idm_size_mul(stretches, dim), 2 * bytes_per_column))) {}

    size_t arrival_bytes() const {
        return static_cast<size_t>(stretches * vectors) * sizeof *arrivals;
    }

    /* Takes the sum of one run of the segment that has `count` entries from `begin`. Returns true
     * in the one thread where `partial` has become the root. */
    template <class Fold>
    IDM_DEVICE bool climb(int64_t begin, int64_t count, int64_t run, int64_t vector,
                          typename Fold::Partial &partial) const {
        using Partial = typename Fold::Partial;
        constexpr int fan_bits = sizeof(Partial) > vector_bytes ? 2 : 3, fan = 1 << fan_bits;
        if (count <= IDM_RUN) return true;
        const int64_t last_run = (count - 1) >> run_bits;
        const int64_t origin = (begin >> run_bits) * vectors + vector;
        /* A node replaces its first leaf. A first run may share its stretch with a later run of
         * the segment before, so first runs have an array of their own. */
        const auto node_at = [&](int64_t leaf) {
            return static_cast<Partial *>(nodes) + origin + (leaf > 0 ? leaf : stretches) * vectors;
        };
        for (int level = 0; last_run >> level > 0; level += fan_bits) {
            const int64_t first = run >> (level + fan_bits) << (level + fan_bits);
            const int64_t span = int64_t{1} << level;
            const auto siblings = static_cast<int>(idm_min((last_run - first) >> level, fan - 1));
            if (siblings == 0) continue;
            store(node_at(run), partial);
            /* No other node's second child starts at this leaf. */
            uint32_t *counter = arrivals + origin + (first + span) * vectors;
            if (arrive(counter) != static_cast<uint32_t>(siblings)) return false;
            store(counter, 0u);
            Partial children[fan];
            IDM_UNROLL
            for (int i = 0; i < fan; i++) {
                children[i] = Fold::identity();
                if (i <= siblings) children[i] = load(node_at(first + i * span));
            }
            partial = complete_tree<Fold>(children);
            run = first;
        }
        return true;
    }
};

/* Where entries find their rows and their factors. */
struct EntryRows {
    uintptr_t first_row;
    int64_t row_bytes;
    idm_dtype dtype;
    bool indirect;        /* otherwise entry e is row e */
    idm_integers indices; /* read as unsigned */
    uint64_t last_row;    /* stands in for an index above it */
    const void *factors;  /* in the arithmetic type; or NULL */
    bool negated;         /* without factors, they are -1 */

    IDM_DEVICE uintptr_t address_of(uint64_t row) const {
        return first_row + row * static_cast<uint64_t>(row_bytes);
    }

    IDM_DEVICE uintptr_t row_of_entry(int64_t entry) const {
        if (!indirect) return address_of(static_cast<uint64_t>(entry));
        const uint64_t index = indices.type == IDM_INT32
                                   ? read(static_cast<const uint32_t *>(indices.data) + entry)
                                   : read(static_cast<const uint64_t *>(indices.data) + entry);
        return address_of(index < last_row ? index : last_row);
    }

    /* Asks for the rows of `count` entries, from 1 to Batch, before it needs any. */
    template <class Stored, int Width, int Batch>
    IDM_DEVICE void read_rows(int64_t first, int count, int64_t column,
                              Vector<Stored, Width> (&rows)[Batch]) const {
        const uintptr_t origin = first_row + static_cast<uintptr_t>(column) * sizeof(Stored);
        const auto stride = static_cast<uintptr_t>(row_bytes);
        const auto read_row = [&](int i, uintptr_t address) {
            rows[i] = read_if(i < count, pointer_to<Vector<Stored, Width>>(address));
        };
        const auto read_named = [&](const auto *names) {
            using Index = std::decay_t<decltype(*names)>;
            const auto last = static_cast<Index>(last_row);
            Index index[Batch];
            IDM_UNROLL
            for (int i = 0; i < Batch; i++)
                index[i] = read_if(i < count, element_at<Index>(names, first + i));
            IDM_UNROLL
            for (int i = 0; i < Batch; i++)
                read_row(i, origin + (index[i] < last ? index[i] : last) * stride);
        };
        if (!indirect) {
            uintptr_t address = origin + static_cast<uintptr_t>(first) * stride;
            IDM_UNROLL
            for (int i = 0; i < Batch; i++, address += stride) read_row(i, address);
        } else if (indices.type == IDM_INT32) {
            read_named(static_cast<const uint32_t *>(indices.data));
        } else {
            read_named(static_cast<const uint64_t *>(indices.data));
        }
    }

    template <class Real, int Batch>
    IDM_DEVICE void read_factors(int64_t first, int count, Real (&values)[Batch]) const {
        IDM_UNROLL
        for (int i = 0; i < Batch; i++) values[i] = negated ? Real{-1} : Real{1};
        if (!factors) return;
        IDM_UNROLL
        for (int i = 0; i < Batch; i++)
            values[i] = read_if(i < count, element_at<Real>(factors, first + i));
    }

    template <class Fold>
    IDM_DEVICE typename Fold::Partial fold_run(int64_t first, int count, int64_t column) const {
        constexpr int batch = tuning::entries_in_flight;
        return as_stored<typename Fold::Real, Fold::width>(dtype, [&](auto stored) {
            typename Fold::Partial partial = Fold::identity();
            IDM_KEEP_LOOP
            for (; count > 0; count -= batch, first += batch) {
                typename Fold::Real factor[batch];
                Vector<decltype(stored), Fold::width> rows[batch];
                read_rows(first, count, column, rows);
                read_factors(first, count, factor);
                /* Past the end the rows are zeros, which a sum can take. */
                IDM_UNROLL
                for (int i = 0; i < batch; i++)
                    if (Fold::kind == IDM_SUM || i < count)
                        partial = Fold::step(partial, factor[i], widen(rows[i]), first + i);
            }
            return partial;
        });
    }
};

/* What max_norm scales a row by, in every lane of the team. */
template <class Real, int Width>
IDM_DEVICE Real scale_of_row(const Team &team, uintptr_t row, idm_dtype dtype, int64_t dim,
                             Real max_norm) {
    const auto squares_at = [&](int64_t column) {
        auto values = as_stored<Real>(dtype, [&](auto stored) {
            return read_widened<Width>(pointer_to<decltype(stored)>(row) + column);
        });
        IDM_UNROLL
        for (int i = 0; i < Width; i++) values.at[i] *= values.at[i];
        return values;
    };
    return norm_scale(team.tree_over_columns<Real, Width>(dim, squares_at), max_norm);
}

} // namespace idm

#endif
