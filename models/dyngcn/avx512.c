/* DynGCN's first layer and TCN, fused, for x86 processors with AVX-512. `kernel.py` calls it.
 *
 * A block of accounts goes through every layer while it is in the cache, and the frames are read
 * where they lie. Steps in which an account had no edge are the same for all such accounts, so a
 * block computes them once, for an imaginary account that never had one.
 */

#include <immintrin.h>
#include <stdint.h>

#define KERNEL __attribute__((target("avx512f"))) static inline
#define EACH(i, count) _Pragma("GCC unroll 6") for (int i = 0; i < (count); i++)

enum { WIDTH = 64, LANES = 16, VECTORS = WIDTH / LANES, STEPS = 10, CELLS = 12 };
enum { TILE = 6 };   /* rows at a time: their sums take 24 of the 32 registers */
enum { AHEAD = 12 }; /* rows that are on their way from memory */
enum { BLOCK = 96 }; /* the imaginary account, then real ones */

/* The part of the TCN that its newest step depends on. Activations 0 to 9 are the first layer's,
 * and the rest are these, in order. */
static const struct { int level, past, present; } TCN[CELLS] = {
    {0, 0, 1},   {0, 2, 3},   {0, 4, 5},   {0, 6, 7},   {0, 8, 9},
    {1, 10, 11}, {1, 11, 12}, {1, 12, 13}, {1, 13, 14},
    {2, 15, 17}, {2, 16, 18},
    {3, 19, 20},
};

typedef const float *Row;
typedef struct { Row past, present; float *out; } Job;

/* Without a bias, ReLU(past W). With one, present + ReLU([past, present] W + bias). */
KERNEL void tile(const Job *jobs, int inputs, const float *w, const float *bias) {
    __m512 sums[TILE][VECTORS], zero = _mm512_setzero_ps();
    EACH(r, TILE) EACH(v, VECTORS) sums[r][v] = bias ? _mm512_loadu_ps(bias + v * LANES) : zero;
    for (int half = 0; half < (bias ? 2 : 1); half++)
        for (int k = 0; k < inputs; k++, w += WIDTH)
            EACH(r, TILE) {
                __m512 x = _mm512_set1_ps((half ? jobs[r].present : jobs[r].past)[k]);
                EACH(v, VECTORS)
                    sums[r][v] = _mm512_fmadd_ps(x, _mm512_loadu_ps(w + v * LANES), sums[r][v]);
            }
    EACH(r, TILE) EACH(v, VECTORS) {
        __m512 skip = bias ? _mm512_loadu_ps(jobs[r].present + v * LANES) : zero;
        __m512 value = _mm512_add_ps(skip, _mm512_max_ps(zero, sums[r][v]));
        _mm512_storeu_ps(jobs[r].out + v * LANES, value);
    }
}

/* One activation for a whole block. `rows` says where each account's is. */
KERNEL void layer(const Row *past, const Row *present, int accounts, int inputs, const float *w,
                  const float *bias, float (*space)[WIDTH], Row *rows) {
    Job jobs[BLOCK + TILE + AHEAD];
    int count = 0;
    for (int n = 0; n < accounts; n++) {
        int differs = !n | (past[n] != past[0]) | (present[n] != present[0]);
        jobs[count] = (Job){past[n], present[n], space[count]};
        rows[n] = space[differs ? count : 0];
        count += differs;
    }
    for (int spare = 0; spare < TILE + AHEAD; spare++) jobs[count + spare] = jobs[0];
    for (int at = 0; at < count; at += TILE) {
        if (!bias) EACH(r, TILE) EACH(part, 3) /* a frame's row spans three cache lines at most */
            __builtin_prefetch(jobs[at + AHEAD + r].past + part * (inputs - 1) / 2);
        tile(jobs + at, inputs, w, bias);
    }
}

KERNEL void block(const Row *frames, const int32_t *places, int accounts, int features,
                  const float *weights, const float *kernels, const float *biases, float *result) {
    _Alignas(64) float space[STEPS + CELLS][BLOCK][WIDTH]; /* 540 kB, which an L2 cache holds */
    Row inputs[BLOCK], rows[STEPS + CELLS][BLOCK];
    for (int t = 0; t < STEPS; t++) {
        inputs[0] = frames[t];
        for (int n = 0; n < accounts; n++)
            inputs[n + 1] = frames[t] + (int64_t)places[n * STEPS + t] * features;
        layer(inputs, inputs, accounts + 1, features, weights + t * features * WIDTH, 0, space[t],
              rows[t]);
    }
    for (int c = 0; c < CELLS; c++)
        layer(rows[TCN[c].past], rows[TCN[c].present], accounts + 1, WIDTH,
              kernels + TCN[c].level * 2 * WIDTH * WIDTH, biases + TCN[c].level * WIDTH,
              space[STEPS + c], rows[STEPS + c]);
    for (int n = 0; n < accounts; n++)
        __builtin_memcpy(result + n * WIDTH, rows[STEPS + CELLS - 1][n + 1], sizeof **space);
}

int supported(void) { return __builtin_cpu_supports("avx512f"); }

/* frames: ten of [rows, features], each with a first row of zeros. places: [accounts, 10].
 * weights: [10, features, 64]. kernels: [4, past or present, 64, 64]. biases: [4, 64].
 * result: [accounts, 64]. */
void temporal(const Row *frames, const int32_t *places, const float *weights, const float *kernels,
              const float *biases, float *result, int64_t accounts, int features, int threads) {
#pragma omp parallel for schedule(dynamic, 4) num_threads(threads)
    for (int64_t at = 0; at < accounts; at += BLOCK - 1)
        block(frames, places + at * STEPS, accounts - at < BLOCK ? accounts - at : BLOCK - 1,
              features, weights, kernels, biases, result + at * WIDTH);
}
