#!/bin/sh
# job.sh PREFIX PROGRAM...: a job script as release 0.1.0's manual would have it.
set -e
# shellcheck disable=SC1091 # installed with xyz
. "$1/share/xyz/env.sh"
shift
xyz-info --json
mpirun -n 2 --oversubscribe --mca mtl xyz --mca mtl_xyz_report json "$@"
mpirun -n 2 --oversubscribe --mca btl xyz,tcp --mca btl_xyz_report json "$@"
OMPI_MCA_btl=xyz,self,tcp OMPI_MCA_pml=ob1 OMPI_MCA_common_xyz_report=json \
    mpirun -n 2 --oversubscribe "$@"
mpirun -n 2 --oversubscribe --map-by node xyz-info --check --json
