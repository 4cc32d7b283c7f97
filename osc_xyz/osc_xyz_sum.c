#include "osc_xyz_sum.h"

#ifdef __x86_64__
#define WIDEST __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST
#endif

#define VECTOR 32

#define DEFINE_SUM(type) \
    WIDEST static void sum_##type(const char *from, char *into, size_t length) \
    { \
        typedef type vector_t __attribute__((vector_size(VECTOR))); \
        size_t at = 0; \
        _Pragma("GCC unroll 4") for (; at + VECTOR <= length; at += VECTOR) \
        { \
            MCA_OSC_XYZ_ADD(vector_t, from + at, into + at); \
        } \
        for (; at < length; at += sizeof(type)) { \
            MCA_OSC_XYZ_ADD(type, from + at, into + at); \
        } \
    }

DEFINE_SUM(double)
DEFINE_SUM(float)
DEFINE_SUM(uint64_t)
DEFINE_SUM(uint32_t)

bool mca_osc_xyz_sum_many(const void *from, void *into, size_t count, int number)
{
#define SUM(type) sum_##type(from, into, count * sizeof(type))
    MCA_OSC_XYZ_RETURN_BY_TYPE(number, SUM);
#undef SUM
}
