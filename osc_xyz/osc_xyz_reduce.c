/* Accumulates use Open MPI's functions for its predefined operations. They keep no state, so the
 * helper thread may call them too. */
#include "osc_xyz_sum.h"

static ompi_op_t *const operations[] = {
    [OMPI_OP_MAX] = MPI_MAX,   [OMPI_OP_MIN] = MPI_MIN,       [OMPI_OP_SUM] = MPI_SUM,
    [OMPI_OP_PROD] = MPI_PROD, [OMPI_OP_LAND] = MPI_LAND,     [OMPI_OP_BAND] = MPI_BAND,
    [OMPI_OP_LOR] = MPI_LOR,   [OMPI_OP_BOR] = MPI_BOR,       [OMPI_OP_LXOR] = MPI_LXOR,
    [OMPI_OP_BXOR] = MPI_BXOR, [OMPI_OP_MAXLOC] = MPI_MAXLOC, [OMPI_OP_MINLOC] = MPI_MINLOC,
};

static const ompi_op_base_op_fns_t *functions_of(unsigned operation, unsigned type)
{
    const ompi_op_t *op = operation < XYZ_COUNT(operations) ? operations[operation] : NULL;
    return op != NULL && type < OMPI_OP_BASE_TYPE_MAX && op->o_func.intrinsic.fns[type] != NULL
               ? &op->o_func.intrinsic
               : NULL;
}

bool mca_osc_xyz_describe_update(xyz_rma_action_t *action, const ompi_op_t *op,
                                 ompi_datatype_t *type)
{
    const ompi_datatype_t *element = ompi_datatype_is_predefined(type)
                                         ? type
                                         : ompi_datatype_get_single_predefined_type_from_args(type);
    bool is_reduction = op != MPI_REPLACE && op != MPI_NO_OP;
    action->operation = is_reduction        ? (uint8_t)op->op_type
                        : op == MPI_REPLACE ? XYZ_RMA_REPLACE
                                            : XYZ_RMA_NO_OP;
    if (element == NULL) { /* a mixture, whose blocks can be cut at a multiple of any size */
        action->element = 32;
        return !is_reduction;
    }
    const opal_datatype_t *layout = &element->super;
    action->element = (uint16_t)xyz_max(layout->size, 1);
    action->is_pair = (size_t)(layout->ub - layout->lb) != layout->size;
    action->gap = (uint8_t)((size_t)(layout->true_ub - layout->true_lb) - layout->size);
    if (!is_reduction) {
        return true;
    }
    action->type = (uint8_t)ompi_op_ddt_map[element->id];
    return (op->o_flags & OMPI_OP_FLAGS_INTRINSIC) &&
           functions_of(action->operation, action->type) != NULL;
}

bool mca_osc_xyz_reduce(xyz_rma_action_t action, const void *from, void *into, size_t count)
{
    const ompi_op_base_op_fns_t *functions = functions_of(action.operation, action.type);
    ompi_datatype_t *unused = NULL;
    int elements = (int)count;
    if (functions != NULL &&
        (action.operation != OMPI_OP_SUM || !mca_osc_xyz_sum(from, into, count, action.type))) {
        functions->fns[action.type]((void *)from, into, &elements, &unused,
                                    functions->modules[action.type]);
    }
    return functions != NULL;
}
