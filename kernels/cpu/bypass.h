/* Stores that go past the caches, for an output too large to stay in them. They spare the read of
 * each line that an ordinary store begins with. */
#ifndef IDM_KERNELS_CPU_BYPASS_H
#define IDM_KERNELS_CPU_BYPASS_H

#include "kernels/cpu/simd.h"

enum { IDM_BYPASS_BYTES = 16 << 20 };

#if defined(IDM_BUILD_AVX2) || (defined(IDM_BUILD_AVX512) && defined(__AVX512F__))
enum { IDM_CAN_BYPASS = 1 };

/* `to` is aligned to the vector. */
IDM_INLINE void idm_vec_bypass(float *to, idm_vec v) {
#ifdef IDM_BUILD_AVX512
    _mm512_stream_ps(to, v);
#else
    _mm256_stream_ps(to, v);
#endif
}

/* A task calls this before another thread may read what it has stored. */
IDM_INLINE void idm_end_bypass(void) { _mm_sfence(); }
#else
enum { IDM_CAN_BYPASS = 0 };

IDM_INLINE void idm_vec_bypass(float *to, idm_vec v) { idm_vec_store(to, v); }
IDM_INLINE void idm_end_bypass(void) {}
#endif

#endif
