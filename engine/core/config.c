#include "engine/core/config.h"

#include "engine/core/wire.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define TEXT_MAX 1024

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
        int index = WORD_INDEX(trim(strsep(&text, ",")), "shm", "srq");
        if (index < 0) {
            return false;
        }
        config->transports |= 1U << index;
    }
    return true;
}

static bool read_rendezvous(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "auto", "user", "copy");
    config->rendezvous = (xyz_rendezvous_t)index;
    return index >= 0;
}

static bool read_single_copy(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "off", "on", "0", "1", "false", "true", "no", "yes");
    config->single_copy = index % 2 == 1;
    return index >= 0;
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

static bool read_path_timeout(xyz_config_t *config, char *text)
{
    size_t seconds;
    bool good = read_number(text, 1, 86400, &seconds);
    config->path_timeout = (unsigned)seconds;
    return good;
}

static bool read_report(xyz_config_t *config, char *text)
{
    int index = WORD_INDEX(text, "none", "text", "json");
    config->report = (xyz_report_t)index;
    return index >= 0;
}

#define FILTER_ALLOWED \
    "a comma-separated list of up to 16 devices (mlx5_0), ports (mlx5_0:1), network interfaces " \
    "(eth2) or subnets (10.1.0.0/16)"

const xyz_parameter_t xyz_parameters[XYZ_PARAMETERS] = {
    {"transports", "auto", 2,
     "Transports that may carry messages. Without shm, ranks on one node use the RDMA device",
     "auto, or a comma-separated list of shm and srq", read_transports},
    {"rendezvous", "auto", 4,
     "How large messages cross the network: by RDMA from registered memory (user), or in pieces "
     "through send buffers (copy)",
     "auto, user or copy", read_rendezvous},
    {"single_copy", "on", 4, "Move large messages on a node by cross-memory attach", "on or off",
     read_single_copy},
    {"eager_limit", "32k", 4, "Messages up to this size are sent without waiting for the receiver",
     "a size from 256 to 64k", read_eager_limit},
    {"unexpected_limit", "64m", 5,
     "Memory in which the MTL keeps messages that arrive before their receive. Past it, senders "
     "wait",
     "a size from 0 to 1024g", read_unexpected_limit},
    {"if_include", "", 1, "Use only these RDMA ports", FILTER_ALLOWED, read_include},
    {"if_exclude", "", 1, "Never use these RDMA ports", FILTER_ALLOWED, read_exclude},
    {"path_timeout", "30", 3, "Seconds without an answer after which a peer counts as unreachable",
     "a whole number from 1 to 86400", read_path_timeout},
    {"report", "none", 2, "At the end, each rank prints its paths and counters to standard error",
     "none, text or json", read_report},
};

bool xyz_config_set(xyz_config_t *config, const xyz_parameter_t *parameter, const char *text)
{
    char copy[TEXT_MAX];
    if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy)) {
        return false;
    }
    return parameter->read(config, trim(copy));
}

void xyz_config_defaults(xyz_config_t *config)
{
    *config = (xyz_config_t){0};
    for (size_t i = 0; i < XYZ_PARAMETERS; i++) {
        xyz_config_set(config, &xyz_parameters[i], xyz_parameters[i].initial);
    }
}
