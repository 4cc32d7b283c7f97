dnl What xyz needs of the system. configure.ac uses the first macro; inside Open MPI's source tree,
dnl its own configure calls the others.
m4_define([XYZ_VERBS_PACKAGE], [libibverbs-dev (Debian) or rdma-core-devel of version 35 or later])

AC_DEFUN([XYZ_CHECK_SYSTEM], [
    AC_ARG_WITH([xyz-verbs], [AS_HELP_STRING([--without-xyz-verbs],
        [build xyz for shared memory only (default: with RDMA verbs if rdma-core is found)])])
    xyz_verbs=no
    XYZ_LIBS="-ldl -lpthread"
    AS_IF([test "$with_xyz_verbs" != no],
        [AC_CHECK_HEADER([infiniband/verbs.h],
            [AC_CHECK_LIB([ibverbs], [ibv_is_fork_initialized],
                [xyz_verbs=yes XYZ_LIBS="-libverbs $XYZ_LIBS"])])])
    AS_IF([test "$with_xyz_verbs" = yes && test "$xyz_verbs" = no],
        [AC_MSG_ERROR([libibverbs is missing or too old. Install XYZ_VERBS_PACKAGE.])])

    xyz_cm=no
    AS_IF([test "$xyz_verbs" = yes],
        [AC_CHECK_HEADER([rdma/rdma_cma.h],
            [AC_CHECK_LIB([rdmacm], [rdma_establish], [xyz_cm=yes XYZ_LIBS="-lrdmacm $XYZ_LIBS"])])])

    dnl GCC's pairing of neighbouring loads and stores stalls the fast path. Open MPI's free lists
    dnl need the 16-byte compare-and-swap, and die under threads without it.
    XYZ_CFLAGS="-std=gnu11 -pthread -fno-semantic-interposition -fno-plt -fno-tree-slp-vectorize"
    AS_CASE([$host_cpu], [x86_64], [XYZ_CFLAGS="$XYZ_CFLAGS -mcx16 -mprfchw"])
    AC_SUBST([XYZ_CFLAGS])
    AC_SUBST([XYZ_LIBS])
    AM_CONDITIONAL([XYZ_HAVE_VERBS], [test "$xyz_verbs" = yes])
    AM_CONDITIONAL([XYZ_HAVE_CM], [test "$xyz_cm" = yes])
])

AC_DEFUN([MCA_opal_common_xyz_CONFIG], [
    AC_CONFIG_FILES([opal/mca/common/xyz/Makefile])
    XYZ_CHECK_SYSTEM
    common_xyz_WRAPPER_EXTRA_LIBS=$XYZ_LIBS
    xyz_usable=no
    AS_CASE([$host_os], [linux*], [xyz_usable=yes])
    AS_IF([test "$xyz_usable" = yes], [$1], [$2])
])

AC_DEFUN([MCA_opal_btl_xyz_CONFIG], [
    AC_CONFIG_FILES([opal/mca/btl/xyz/Makefile])
    AS_IF([test "$xyz_usable" = yes], [$1], [$2])
])

AC_DEFUN([MCA_ompi_mtl_xyz_CONFIG], [
    AC_CONFIG_FILES([ompi/mca/mtl/xyz/Makefile])
    AS_IF([test "$xyz_usable" = yes], [$1], [$2])
])

AC_DEFUN([MCA_ompi_osc_xyz_CONFIG], [
    AC_CONFIG_FILES([ompi/mca/osc/xyz/Makefile])
    AS_IF([test "$xyz_usable" = yes], [$1], [$2])
])

AC_DEFUN([MCA_ompi_coll_xyz_CONFIG], [
    AC_CONFIG_FILES([ompi/mca/coll/xyz/Makefile])
    AS_IF([test "$xyz_usable" = yes], [$1], [$2])
])
