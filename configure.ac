AC_INIT([xyz], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([build-aux/m4])
AM_INIT_AUTOMAKE([foreign subdir-objects no-define tar-ustar -Wall])
AM_SILENT_RULES([yes])
AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

m4_include([config/xyz_ompi.m4])
XYZ_FIND_OMPI

AC_CHECK_HEADER([hwloc.h], [], [AC_MSG_ERROR([hwloc's headers are missing. Install libhwloc-dev (Debian) or hwloc-devel.])])
AC_CHECK_LIB([ibverbs], [ibv_is_fork_initialized], [:],
    [AC_MSG_ERROR([libibverbs from rdma-core 35 or later is missing. Install libibverbs-dev (Debian) or rdma-core-devel.])])

# Open MPI's free lists need a 16-byte compare-and-swap, and die under threads without it.
AS_CASE([$host_cpu], [x86_64], [XYZ_CFLAGS="-mcx16 -mprfchw"])
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [XYZ_CFLAGS="$XYZ_CFLAGS -Werror"])
AC_SUBST([XYZ_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
