// A C program that knows nothing of Verbena. It passes if librdmacm leads it to the soft device, and the
// port has the link layer that its argument names.
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  struct ibv_context **devices = rdma_get_devices(NULL);
  struct ibv_port_attr port;
  if (devices == NULL || devices[0] == NULL || ibv_query_port(devices[0], 1, &port) != 0) {
    perror("no device");
    return 1;
  }
  char const *name = ibv_get_device_name(devices[0]->device);
  char const *link_layer = port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand";
  printf("%s %s\n", name, link_layer);
  int const is_expected = argc == 2 && strcmp(name, "verbena0") == 0 && strcmp(link_layer, argv[1]) == 0;
  rdma_free_devices(devices);
  return is_expected ? 0 : 1;
}
