/* One of each thing that the PTX audit must reject. It is built with nvcc's default --fmad. */
__global__ void approximate(float *x) { x[0] = expf(x[1]); }

__global__ void atomic(float *x) { atomicAdd(x, x[1]); }

__global__ void contractible(float *x) { x[0] = x[1] * x[2]; }

__global__ void flushing(float *x) { asm("add.rn.ftz.f32 %0, %0, %1;" : "+f"(x[0]) : "f"(x[1])); }
