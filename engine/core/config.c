#include "engine/core/config.h"

#include "engine/core/wire.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* Strips spaces, line ends and the quotes that parameter files keep. */
static char *trim(char *text)
{
    char *end = text + strlen(text);
    for (;;) {
        if (text < end && isspace((unsigned char)*text)) {
            text++;
        } else if (text < end && isspace((unsigned char)end[-1])) {
            end--;
        } else if (end - text >= 2 && (*text == '"' || *text == '\'') && end[-1] == *text) {
            text++;
            end--;
        } else {
            *end = '\0';
            return text;
        }
    }
}

/* The index of the text among the words, which end in NULL; -1 if it is none of them. */
static int word_index(const char *text, const char *const *words)
{
    for (int i = 0; words[i] != NULL; i++) {
        if (strcasecmp(text, words[i]) == 0) {
            return i;
        }
    }
    return -1;
}

#define WORD_INDEX(text, ...) word_index(text, (const char *const[]){__VA_ARGS__, NULL})

static bool read_number(const char *text, size_t low, size_t high, size_t *value)
{
    *value = 0;
    for (const char *at = text; *at != '\0'; at++) {
        if (!isdigit((unsigned char)*at) || *value > high) {
            return false;
        }
        *value = *value * 10 + (size_t)(*at - '0');
    }
    return *text != '\0' && *value >= low && *value <= high;
}

static bool read_unsigned(const char *text, size_t low, size_t high, unsigned *value)
{
    size_t wide;
    bool good = read_number(text, low, high, &wide);
    *value = (unsigned)wide;
    return good;
}

static bool read_size(char *text, size_t low, size_t high, size_t *value)
{
    char *suffix = text + strspn(text, "0123456789");
    int power = WORD_INDEX(trim(suffix), "", "k", "m", "g");
    if (power < 0) {
        return false;
    }
    *suffix = '\0';
    if (!read_number(text, 0, high >> (10 * power), value)) {
        return false;
    }
    *value <<= 10 * power;
    return *value >= low;
}

static bool read_subnet(xyz_filter_item_t *item, const char *address, const char *prefix)
{
    bool is_v4 = inet_pton(AF_INET, address, item->subnet + 12) == 1;
    size_t bits;
    if ((!is_v4 && inet_pton(AF_INET6, address, item->subnet) != 1) ||
        !read_number(prefix, 0, is_v4 ? 32 : 128, &bits)) {
        return false;
    }
    if (is_v4) {
        item->subnet[10] = item->subnet[11] = 0xff;
        bits += 96;
    }
    item->prefix = (unsigned)bits;
    return true;
}

static bool read_filter_item(xyz_filter_item_t *item, char *text)
{
    *item = (xyz_filter_item_t){0};
    snprintf(item->text, sizeof(item->text), "%s", text);
    if (strchr(text, '/') != NULL) {
        const char *address = strsep(&text, "/");
        return read_subnet(item, address, text);
    }
    const char *name = strsep(&text, ":");
    size_t port = 0;
    if (*name == '\0' || strlen(name) >= sizeof(item->name) ||
        (text != NULL && !read_number(text, 1, 255, &port))) {
        return false;
    }
    for (const char *at = name; *at != '\0'; at++) {
        if (!isalnum((unsigned char)*at) && strchr("_-.", *at) == NULL) {
            return false;
        }
    }
    /* An address with no prefix length would be taken for a name and never match. */
    if (inet_pton(AF_INET, name, item->subnet) == 1) {
        return false;
    }
    memcpy(item->name, name, strlen(name) + 1);
    item->port = (unsigned)port;
    return true;
}

static bool read_filter(xyz_filter_t *filter, char *text)
{
    filter->count = 0;
    if (*text == '\0') {
        return true;
    }
    while (text != NULL) {
        if (filter->count == XYZ_FILTER_ITEMS ||
            !read_filter_item(&filter->items[filter->count++], trim(strsep(&text, ",")))) {
            return false;
        }
    }
    return true;
}

static bool read_transports(xyz_config_t *config, char *text)
{
    config->transports = 0;
    if (WORD_INDEX(text, "auto") == 0) {
        return true;
    }
    while (text != NULL) {
        int index = WORD_INDEX(trim(strsep(&text, ",")), XYZ_TRANSPORT_NAMES);
        if (index < 0) {
            return false;
        }
        config->transports |= 1U << index;
    }
    return true;
}

static bool read_rendezvous(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "auto", "user", "copy", "kernel");
    config->rendezvous = (xyz_rendezvous_t)index;
    return index >= 0;
}

static bool read_single_copy(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "off", "on", "0", "1", "false", "true", "no", "yes");
    config->always_single_copy = WORD_INDEX(text, "always") == 0;
    config->single_copy = index % 2 == 1 || config->always_single_copy;
    return index >= 0 || config->always_single_copy;
}

static bool read_eager_limit(xyz_config_t *config, char *text)
{
    return read_size(text, 256, XYZ_EAGER_MAX, &config->eager_limit);
}

static bool read_unexpected_limit(xyz_config_t *config, char *text)
{
    return read_size(text, 0, XYZ_MIB * XYZ_MIB, &config->unexpected_limit);
}

static bool read_include(xyz_config_t *config, char *text)
{
    return read_filter(&config->include, text);
}

static bool read_exclude(xyz_config_t *config, char *text)
{
    return read_filter(&config->exclude, text);
}

static bool read_gid_choice(xyz_gid_choice_t *choice, char *text)
{
    xyz_filter_item_t item = {0};
    if (strchr(text, '=') != NULL && (!read_filter_item(&item, trim(strsep(&text, "="))) ||
                                      item.name[0] == '\0' || item.port != 0)) {
        return false;
    }
    memcpy(choice->device, item.name, sizeof(choice->device));
    return read_unsigned(trim(text), 0, 255, &choice->index);
}

static bool read_gid_index(xyz_config_t *config, char *text)
{
    config->gid_choice_count = 0;
    if (WORD_INDEX(text, "auto") == 0) {
        return true;
    }
    while (text != NULL) {
        if (config->gid_choice_count == XYZ_FILTER_ITEMS ||
            !read_gid_choice(&config->gid_choices[config->gid_choice_count++],
                             trim(strsep(&text, ",")))) {
            return false;
        }
    }
    return true;
}

static bool read_pkey(xyz_config_t *config, char *text)
{
    config->pkey = 0;
    if (strncasecmp(text, "0x", 2) == 0) {
        size_t digits = strspn(text + 2, "0123456789abcdefABCDEF");
        config->pkey =
            digits <= 4 && text[2 + digits] == '\0' ? (unsigned)strtoul(text, NULL, 16) : 0;
    } else if (!read_unsigned(text, 1, 0xffff, &config->pkey)) {
        return WORD_INDEX(text, "auto") == 0;
    }
    config->pkey &= 0x7fff;
    return config->pkey != 0;
}

static bool read_service_level(xyz_config_t *config, char *text)
{
    return read_unsigned(text, 0, 15, &config->service_level);
}

static bool read_traffic_class(xyz_config_t *config, char *text)
{
    return read_unsigned(text, 0, 255, &config->traffic_class);
}

static bool read_mtu(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "auto", "256", "512", "1024", "2048", "4096");
    config->mtu = (unsigned)index;
    return index >= 0;
}

static bool read_max_rails(xyz_config_t *config, char *text)
{
    return read_unsigned(text, 1, XYZ_RAILS, &config->max_rails);
}

static bool read_max_qps(xyz_config_t *config, char *text)
{
    return read_unsigned(text, 0, 1000000, &config->max_qps);
}

static bool read_path_timeout(xyz_config_t *config, char *text)
{
    return read_unsigned(text, 1, 86400, &config->path_timeout);
}

static bool read_fallback(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "warn", "stop");
    config->may_fall_back = index == 0;
    return index >= 0;
}

static bool read_wait(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "spin", "sleep");
    config->sleeps = index == 1;
    return index >= 0;
}

static bool read_progress(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "off", "on");
    config->has_helper = index == 1;
    return index >= 0;
}

static bool read_multicast(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "off", "on");
    config->multicast = index == 1;
    return index >= 0;
}

static bool read_dump_signal(xyz_config_t *config, char *text)
{
    static const int signals[] = {0, SIGUSR1, SIGUSR2, SIGHUP, SIGQUIT, SIGURG};
    int index = WORD_INDEX(strncasecmp(text, "sig", 3) == 0 ? text + 3 : text, "none", "usr1",
                           "usr2", "hup", "quit", "urg");
    config->dump_signal = index >= 0 ? signals[index] : 0;
    return index >= 0;
}

static bool read_trace(xyz_config_t *config, char *text)
{
    memcpy(config->trace, text, strlen(text) + 1);
    return true;
}

static bool read_report(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "none", "text", "json");
    config->report = (xyz_report_t)index;
    return index >= 0;
}

static bool read_report_file(xyz_config_t *config, char *text)
{
    memcpy(config->report_file, text, strlen(text) + 1);
    return true;
}

static bool read_verbose(xyz_config_t *config, char *text)
{
    return read_unsigned(text, 0, 9, &config->verbose);
}

#define FILTER_ALLOWED \
    "a comma-separated list of up to 16 devices (mlx5_0), ports (mlx5_0:1), network interfaces " \
    "(eth2) or subnets (10.1.0.0/16)"

const xyz_parameter_t xyz_parameters[XYZ_PARAMETERS] = {
    {"transports", "auto", 2,
     "Transports that may carry messages. Without shm, ranks on one node use the RDMA device",
     "auto, or a comma-separated list of shm, srq, rc, xrc, ud and srd", read_transports},
    {"rendezvous", "auto", 4,
     "How large messages cross the network: by the kernel module's shared connections (kernel), by "
     "RDMA from registered memory (user), or in pieces through send buffers (copy)",
     "auto, kernel, user or copy", read_rendezvous},
    {"single_copy", "on", 4,
     "Move large messages on a node by cross-memory attach; with on, where that is found to be "
     "faster",
     "on, off or always", read_single_copy},
    {"eager_limit", "32k", 4, "Messages up to this size are sent without waiting for the receiver",
     "a size from 256 to 64k", read_eager_limit},
    {"unexpected_limit", "64m", 5,
     "Memory in which the MTL keeps messages that arrive before their receive. Past it, senders "
     "wait",
     "a size from 0 to 1024g", read_unexpected_limit},
    {"if_include", "", 1, "Use only these RDMA ports", FILTER_ALLOWED, read_include},
    {"if_exclude", "", 1, "Never use these RDMA ports", FILTER_ALLOWED, read_exclude},
    {"gid_index", "auto", 4, "Use only this entry of a port's GID table",
     "auto, or a comma-separated list of up to 16 indexes from 0 to 255, for all devices (3) or "
     "for one (mlx5_0=3)",
     read_gid_index},
    {"pkey", "auto", 4,
     "The InfiniBand partition key; auto is the first of which each port is a full member",
     "auto, or a key such as 0x8005", read_pkey},
    {"service_level", "0", 4, "The InfiniBand service level, or the VLAN priority on RoCE",
     "a whole number from 0 to 15", read_service_level},
    {"traffic_class", "0", 4,
     "The traffic class of IP or global route headers: four times the DSCP, plus the ECN bits",
     "a whole number from 0 to 255", read_traffic_class},
    {"mtu", "auto", 4, "The most bytes in a packet, where a switch passes less than the ports do",
     "auto, 256, 512, 1024, 2048 or 4096", read_mtu},
    {"max_rails", "4", 4, "The most RDMA ports that one rank uses", "a whole number from 1 to 4",
     read_max_rails},
    {"max_qps", "256", 4,
     "The most connections that one rank makes. Further peers use datagrams, where both sides have "
     "them",
     "a whole number from 0 to 1000000", read_max_qps},
    {"path_timeout", "30", 3, "Seconds without an answer after which a peer counts as unreachable",
     "a whole number from 1 to 86400", read_path_timeout},
    {"fallback", "warn", 3,
     "What the BTL does about peers that only another BTL, such as tcp, can reach", "warn or stop",
     read_fallback},
    {"wait", "spin", 3, "What a rank does while it waits for a message", "spin or sleep",
     read_wait},
    {"progress", "on", 3,
     "Whether a thread moves messages and serves peers while the program is outside MPI",
     "on or off", read_progress},
    {"multicast", "off", 4, "Whether MPI_Bcast of up to 32 KiB crosses the network by multicast",
     "on or off", read_multicast},
    {"dump_signal", "none", 3,
     "On this signal, each rank prints its peers' queues, retries and last progress",
     "none, USR1, USR2, HUP, QUIT or URG", read_dump_signal},
    {"trace", "", 5,
     "At the end, each rank writes its latest completions to a file in this folder, for Perfetto",
     "a folder's path of up to 1023 bytes", read_trace},
    {"report", "none", 2, "At the end, each rank prints its paths and counters to standard error",
     "none, text or json", read_report},
    {"report_file", "", 2,
     "At the end, rank 0 adds a summary of the whole job to this file; as JSON if it ends in .json",
     "a file's path of up to 1023 bytes", read_report_file},
    {"verbose", "0", 3,
     "What each rank logs: from 1 its choices at start-up, from 3 its peers, from 5 each change of "
     "an endpoint's state, from 7 each probe",
     "a whole number from 0 to 9", read_verbose},
};

bool xyz_config_set(xyz_config_t *config, const xyz_parameter_t *parameter, const char *text)
{
    char copy[XYZ_TEXT_MAX];
    if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy)) {
        return false;
    }
    return parameter->read(config, trim(copy));
}

void xyz_transports_text(unsigned transports, char text[XYZ_TRANSPORTS_TEXT])
{
    static const char *const names[] = {XYZ_TRANSPORT_NAMES};
    size_t used = 0;
    text[0] = '\0';
    for (size_t bit = 0; bit < XYZ_COUNT(names); bit++) {
        if (transports >> bit & 1) {
            used += (size_t)snprintf(text + used, XYZ_TRANSPORTS_TEXT - used, "%s%s",
                                     used != 0 ? "," : "", names[bit]);
        }
    }
}

void xyz_config_defaults(xyz_config_t *config)
{
    *config = (xyz_config_t){0};
    for (size_t i = 0; i < XYZ_PARAMETERS; i++) {
        xyz_config_set(config, &xyz_parameters[i], xyz_parameters[i].initial);
    }
}
