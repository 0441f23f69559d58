/* The machine's peak: multiply-adds on its widest vectors that wait for nothing and touch no
 * memory. Build it with -march=native and -ffp-contract=fast. */
#include <stdint.h>

/* There are as many chains as hide the instruction's latency and still fit in the registers. */
#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

/* Does `count` multiply-adds, to within one round. The result only keeps them from being elided. */
float multiply_add(int64_t count, float factor) {
  const vector zero = {0}, scale = zero + factor;
  vector chains[CHAINS];
  for (int chain = 0; chain < CHAINS; ++chain) chains[chain] = zero + (float)chain;
  for (int64_t round = 0; round < count / (LANES * CHAINS); ++round) {
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; ++chain) chains[chain] += scale * chains[chain];
  }
  vector total = zero;
  for (int chain = 0; chain < CHAINS; ++chain) total += chains[chain];
  return total[0];
}
