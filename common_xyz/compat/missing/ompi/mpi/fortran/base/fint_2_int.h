/* Open MPI does not install this header, though ompi/op/op.h includes it. Only calls of a user's
 * Fortran operation use the macro, and xyz makes none. */
#define OMPI_INT_2_FINT(value) ((MPI_Fint)(value))
