/* Every node holds every rank's address, so it is packed: the wire's version, the host's name and
 * the release as they are, and then the rest, in which each zero is followed by the number of
 * further ones. */
#include "engine/transport/verbs/device/route.h"
#include "engine/xyz.h"

#define REST offsetof(xyz_address_t, node)

/* A port's GIDs differ little from each other. */
static void toggle_with_previous(xyz_gid_t *gid)
{
    for (size_t i = 0; i < sizeof(*gid); i++) {
        ((uint8_t *)gid)[i] ^= ((const uint8_t *)(gid - 1))[i];
    }
}

size_t xyz_address_pack(const xyz_address_t *address, uint8_t packed[XYZ_PACKED_ADDRESS_MAX])
{
    xyz_address_t lean = *address;
    for (size_t i = lean.network.gid_count; i > 1; i--) {
        toggle_with_previous(&lean.network.gids[i - 1]);
    }
    size_t text = lean.network.gid_count == 0 ? strlen(lean.port_text) : 0;
    size_t length = offsetof(xyz_address_t, host) + strlen(lean.host) + 1;
    const uint8_t *end = (const uint8_t *)lean.port_text + text;
    memcpy(packed, &lean, length);
    memcpy(packed + length, lean.release, sizeof(lean.release));
    length += sizeof(lean.release);
    for (const uint8_t *at = (const uint8_t *)&lean + REST; at < end;) {
        if ((packed[length++] = *at++) == 0) {
            for (packed[length] = 0; at < end && *at == 0 && packed[length] < UINT8_MAX; at++) {
                packed[length]++;
            }
            length++;
        }
    }
    return length;
}

void xyz_address_unpack(const uint8_t packed[XYZ_PACKED_ADDRESS_MAX], xyz_address_t *address)
{
    xyz_network_address_t *network = &address->network;
    size_t used = offsetof(xyz_address_t, host);
    used += strnlen((const char *)packed + used, sizeof(address->host) - 1);
    memcpy(memset(address, 0, sizeof(*address)), packed, used++);
    memcpy(address->release, packed + used, sizeof(address->release));
    used += sizeof(address->release);
    for (size_t at = REST; address->wire_version == XYZ_WIRE_VERSION && at < sizeof(*address);) {
        uint8_t byte = ((uint8_t *)address)[at++] = packed[used++];
        at += byte == 0 ? packed[used++] : 0;
    }
    for (size_t i = 1; i < xyz_min(network->gid_count, XYZ_GIDS); i++) {
        toggle_with_previous(&network->gids[i]);
    }
    if (network->gid_count != 0 && xyz_rail_address_is_valid(&network->rails[0])) {
        xyz_describe_port(network->rails[0].device, network->rails[0].port, &network->gids[0],
                          address->port_text);
    }
}
