/* MPI_SUM of the usual numbers. Open MPI's own costs a call for a single one, and in 4.1 takes 1.4
 * times as long for many. `number` is its index of the type; each returns false for any other. */
#ifndef OSC_XYZ_SUM_H
#define OSC_XYZ_SUM_H

#include "osc_xyz.h"

#define MCA_OSC_XYZ_ADD(type, from, into) \
    do { \
        type a, b; \
        memcpy(&a, from, sizeof(a)); \
        memcpy(&b, into, sizeof(b)); \
        b += a; \
        memcpy(into, &b, sizeof(b)); \
    } while (0)

#define MCA_OSC_XYZ_RETURN_BY_TYPE(number, action) \
    switch (number) { \
    case OMPI_OP_BASE_TYPE_DOUBLE: \
        action(double); \
        return true; \
    case OMPI_OP_BASE_TYPE_FLOAT: \
        action(float); \
        return true; \
    case OMPI_OP_BASE_TYPE_INT64_T: \
    case OMPI_OP_BASE_TYPE_UINT64_T: \
        action(uint64_t); \
        return true; \
    case OMPI_OP_BASE_TYPE_INT32_T: \
    case OMPI_OP_BASE_TYPE_UINT32_T: \
        action(uint32_t); \
        return true; \
    default: \
        return false; \
    }

__attribute__((visibility("hidden"))) bool mca_osc_xyz_sum_many(const void *from, void *into,
                                                                size_t count, int number);

XYZ_INLINE bool mca_osc_xyz_sum(const void *from, void *into, size_t count, int number)
{
    if (count != 1) {
        return mca_osc_xyz_sum_many(from, into, count, number);
    }
#define SUM(type) MCA_OSC_XYZ_ADD(type, from, into)
    MCA_OSC_XYZ_RETURN_BY_TYPE(number, SUM);
#undef SUM
}

#endif
