#pragma once

/// For a function that host code and CUDA kernels share.
#ifdef __CUDACC__
#define FABSCOPE_ANYWHERE __host__ __device__ inline
#else
#define FABSCOPE_ANYWHERE [[gnu::always_inline]] inline
#endif
