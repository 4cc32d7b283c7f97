/* The convertor mishandles complex numbers. It overruns its stack where a fragment ends inside an
 * element of more than 16 bytes, and in 5.0 it rounds a stride down to whole elements. So
 * MPI_Type_commit is replaced with one that then describes such runs as bytes. A datatype that
 * Open MPI commits for itself, as a few collectives do, does not pass through here.
 *
 * Needed by 4.1 and 5.0. Built into both components. */
#include "common_xyz/workarounds/workarounds.h"

#include "common_xyz/common_xyz_walk.h"
#include "common_xyz/compat/ompi.h"
#include "ompi/datatype/ompi_datatype.h"

#ifdef XYZ_BELOW_LIBMPI
#pragma weak PMPI_Type_commit
#pragma weak ompi_errhandler_invoke
#pragma weak ompi_mpi_comm_world
#pragma weak ompi_mpi_datatype_null
#endif

#if OMPI_MAJOR_VERSION < 6

#define LONGEST_SAFE_ELEMENT 16

static bool is_mishandled(const ddt_elem_desc_t *run)
{
    if (run->common.type == OPAL_DATATYPE_LOOP || run->common.type == OPAL_DATATYPE_END_LOOP) {
        return false;
    }
    ptrdiff_t size = (ptrdiff_t)opal_datatype_basicDatatypes[run->common.type]->size;
    return size > LONGEST_SAFE_ELEMENT ||
           (OMPI_MAJOR_VERSION == 5 && size != 0 && run->extent % size != 0);
}

/* Open MPI's optimizer does the same to neighbours of mixed types, and sets the same flag, which
 * keeps external32 to the plain description. */
static void describe_as_bytes(opal_datatype_t *type, ddt_elem_desc_t *run)
{
    run->blocklen *= opal_datatype_basicDatatypes[run->common.type]->size;
    run->common.type = OPAL_DATATYPE_UINT1;
    run->common.flags |= OPAL_DATATYPE_OPTIMIZED_RESTRICTED;
    type->flags |= OPAL_DATATYPE_OPTIMIZED_RESTRICTED;
}

static int commit(MPI_Datatype *handle)
{
    if (handle == NULL || *handle == NULL || *handle == MPI_DATATYPE_NULL) {
        return mca_common_xyz_raise(MPI_ERR_TYPE, "MPI_Type_commit");
    }
    opal_datatype_t *type = &(*handle)->super;
    if (!opal_datatype_is_committed(type)) { /* so no other thread reads the description yet */
        opal_datatype_commit(type);
        for (size_t i = 0; i < type->opt_desc.used; i++) {
            if (is_mishandled(&type->opt_desc.desc[i].elem)) {
                describe_as_bytes(type, &type->opt_desc.desc[i].elem);
            }
        }
    }
    return MPI_SUCCESS;
}

#endif

void mca_common_xyz_take_type_commit(void)
{
#if OMPI_MAJOR_VERSION < 6
    static bool is_replaced;
    volatile uintptr_t original = (uintptr_t)PMPI_Type_commit; /* 0 if it is weak and absent */
    if (original != 0 && !is_replaced) {
        is_replaced = true;
        mca_common_xyz_replace_function(original, (uintptr_t)commit);
    }
#endif
}
