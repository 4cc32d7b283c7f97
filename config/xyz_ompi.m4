dnl Finds the installed Open MPI, and decides where xyz goes.
AC_DEFUN([XYZ_FIND_OMPI], [
AC_PATH_PROG([OMPI_INFO], [ompi_info])
AS_IF([test -z "$OMPI_INFO"],
    [AC_MSG_ERROR([Open MPI is missing. Install openmpi-bin and libopenmpi-dev (Debian).])])

xyz_ompi_path() {
    "$OMPI_INFO" --parsable --path "$[]1" | sed -n "s/^path:$[]1://p"
}
xyz_incdir=$(xyz_ompi_path incdir)
AS_IF([test ! -f "$xyz_incdir/openmpi/opal_config.h"],
    [AC_MSG_ERROR([Open MPI's internal headers are missing. Install libopenmpi-dev (Debian).])])
AC_SUBST([OMPI_CPPFLAGS], ["-isystem $xyz_incdir -isystem $xyz_incdir/openmpi"])
AC_SUBST([OMPI_LDFLAGS], ["-L$(xyz_ompi_path libdir)"])

AS_IF([test "$prefix" = NONE],
    [componentdir=$(xyz_ompi_path pkglibdir)
     helpdir=$(xyz_ompi_path pkgdatadir)],
    [componentdir='${libdir}/openmpi'
     helpdir='${datadir}/xyz'])
AC_SUBST([componentdir])
AC_SUBST([helpdir])
])
