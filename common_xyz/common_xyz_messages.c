/* Every message that xyz shows. Open MPI 6 reads no help files, so they are compiled in.
 *
 * Each %s takes one string. Topics about a peer are given: this rank, this host, the peer's rank,
 * its host, a detail, the port here and the port there. */
#include "common_xyz/common_xyz_private.h"

static const struct {
    const char *topic;
    const char *text;
} messages[] = {
    {"bad parameter", "xyz: the parameter %s_xyz_%s cannot be \"%s\".\n"
                      "  Allowed: %s.\n"},
    {"unknown name", "xyz: these parameters do not exist, and are ignored:\n"
                     "  %s\n"
                     "  \"ompi_info --param btl xyz --level 9\" lists those that do.\n"},
    {"stray entry", "xyz: in the parameter %s, no RDMA port of this job matches %s.\n"
                    "  The ports on %s: %s.\n"
                    "  Correct the list. Run xyz-info to see each port's addresses.\n"},
    {"no port", "xyz: the parameter %s asks for %s, but %s cannot use RDMA:\n"
                "  %s.\n"
                "  Run xyz-info there to see its ports, or leave the parameter at auto.\n"},
    {"no kernel module",
     "xyz: the parameter rendezvous asks for kernel, but %s cannot use the module:\n"
     "  %s.\n"
     "  Run xyz-info there, or leave the parameter at auto.\n"},
    {"no shared memory",
     "xyz: %s cannot create shared memory: %s.\n"
     "  Each rank needs %s KiB. Check ulimit -f, ulimit -v and the job's memory\n"
     "  limit, or leave shm out of the transports parameter.\n"},
    {"out of memory",
     "xyz: a rank on %s has run out of memory. Give the job more, or run fewer ranks\n"
     "  on each node.\n"},
    {"cannot publish", "xyz: a rank on %s cannot publish its address through PMIx.\n"
                       "  Start the job with mpirun, or another launcher that provides PMIx.\n"},
    {"device failed",
     "xyz: the RDMA device on %s has failed.\n"
     "  Port:  %s\n"
     "  Cause: %s\n"
     "  The kernel's log may say more. Avoid the device with the if_exclude parameter.\n"},
    {"another pml",
     "xyz: \"--mca %s xyz\" has no effect on messages, because Open MPI chose another\n"
     "  point-to-point layer. Add \"--mca pml %s\" to use it.\n"},
    {"store grows", "xyz: rank %s on %s holds more unexpected messages than\n"
                    "  mtl_xyz_unexpected_limit allows (%s KiB), and has nothing else to do.\n"
                    "  It stores more, so that the job can go on. Post receives earlier, or raise\n"
                    "  the parameter, to avoid a wait of one second each time.\n"},
    {"unreachable", "xyz: rank %s on %s cannot reach rank %s on %s.\n"
                    "  %s.\n"
                    "  Here:  %s\n"
                    "  There: %s\n"
                    "  Check the transports, if_include and if_exclude parameters on both hosts.\n"
                    "  To reach such ranks over TCP, use \"--mca btl xyz,tcp\".\n"},
    {"no reply", "xyz: rank %s on %s cannot reach rank %s on %s.\n"
                 "  No reply in %s s.\n"
                 "  Here:  %s\n"
                 "  There: %s\n"
                 "  Check that the rank is alive, that the links are up, and routing between the\n"
                 "  subnets; or choose ports with --mca btl_xyz_if_include. Run xyz-info on both\n"
                 "  hosts to see the choices. If a debugger has stopped that rank, raise\n"
                 "  btl_xyz_path_timeout.\n"},
    {"connection broken",
     "xyz: rank %s on %s cannot keep a connection to rank %s on %s.\n"
     "  It answers probes, but nothing else gets through: %s.\n"
     "  Here:  %s\n"
     "  There: %s\n"
     "  Likely causes: a switch with a smaller MTU than the ports (see the mtu\n"
     "  parameter), RoCE without flow control (see traffic_class and service_level),\n"
     "  or a bad cable.\n"},
    {"dead neighbour", "xyz: rank %s on %s cannot go on, because rank %s on %s has died.\n"
                       "  Its own output, or the kernel's log, may say why.\n"},
    {"no helper", "xyz: a rank on %s cannot start its progress thread: %s.\n"
                  "  Raise ulimit -u, or do without it: --mca btl_xyz_progress off.\n"},
    {"no trace", "xyz: a rank on %s cannot write its trace to %s: %s.\n"
                 "  Set the trace parameter to a folder that every node can write to.\n"},
    {"no report file", "xyz: rank 0 on %s cannot write the job's summary to %s: %s.\n"
                       "  Set the report_file parameter to a file that it can write.\n"},
    {"no queue pair",
     "xyz: rank %s on %s cannot connect to rank %s on %s.\n"
     "  The device refuses another queue pair: %s.\n"
     "  Here:  %s\n"
     "  There: %s\n"
     "  Raise ulimit -l, allow ud among the transports, or run fewer ranks on each\n"
     "  node.\n"},
    {"out of bounds", "xyz: rank %s on %s tried to reach past the memory that rank %s on %s\n"
                      "  had opened to it, in a %s. Check the displacements and counts of the\n"
                      "  program's one-sided calls.\n"},
    {"bad packet",
     "xyz: rank %s on %s was sent something wrong by rank %s on %s:\n"
     "  %s.\n"
     "  Check that all ranks run the same xyz and Open MPI with the same components,\n"
     "  and that the program uses no window after freeing it or beyond its end.\n"},
    {"containers", "xyz: rank %s on %s cannot share memory with rank %s on %s.\n"
                   "  Their containers must run as one user, and share the PID namespace, the\n"
                   "  network namespace or the folder %s.\n"
                   "  Or give each an RDMA device: %s.\n"},
    {"portless: warn", "xyz: %s ranks have no usable RDMA port, and are left to TCP.\n"
                       "  The first is on %s: %s.\n"
                       "  Run xyz-info there. To stop such jobs, set btl_xyz_fallback to stop.\n"},
    {"portless: stop",
     "xyz: %s ranks have no usable RDMA port, and btl_xyz_fallback is stop.\n"
     "  The first is on %s: %s.\n"
     "  Run xyz-info there. To go on over TCP, use \"--mca btl_xyz_fallback warn\".\n"},
    {"portless: alone", "xyz: %s ranks have no usable RDMA port, and the job spans nodes.\n"
                        "  The first is on %s: %s.\n"
                        "  Run xyz-info there. To reach them over TCP, use instead\n"
                        "  \"--mca pml ob1 --mca mtl ^xyz --mca btl xyz,tcp\".\n"},
    {"cuda", "xyz: mtl/xyz cannot start on %s, because Open MPI 4.1 does not tell it which\n"
             "  buffers are a GPU's. Use \"--mca btl xyz\" instead; or, if the program passes no\n"
             "  GPU buffers to MPI, add \"--mca opal_cuda_support 0\".\n"},
    {"device window",
     "xyz: a rank on %s has made a window of GPU memory, which xyz cannot reach.\n"
     "  Keep windows in host memory. Puts and gets may use GPU buffers at the origin.\n"},
};

const char *mca_common_xyz_message(const char *topic)
{
    for (size_t i = 0; i < XYZ_COUNT(messages); i++) {
        if (strcmp(messages[i].topic, topic) == 0) {
            return messages[i].text;
        }
    }
    return topic;
}
