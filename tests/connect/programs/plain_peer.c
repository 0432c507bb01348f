// usage: plain_peer client|server HOST PORT
// A program on librdmacm alone. It answers "ping" with "pong", and disconnects. A server first prints its
// port.
#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void need(int holds, char const *what) {
  if (holds) return;
  perror(what);
  exit(1);
}

static void check_private_data(struct rdma_cm_id const *id) {
  static char const expected[256] = "from Verbena";
  struct rdma_conn_param const *given = &id->event->param.conn;
  need(given->private_data_len >= strlen(expected) &&
           memcmp(given->private_data, expected, given->private_data_len) == 0,
       "the private data is not the greeting and zeros");
}

int main(int argc, char **argv) {
  need(argc == 4, "usage: plain_peer client|server HOST PORT");
  int const is_server = strcmp(argv[1], "server") == 0;
  struct rdma_addrinfo hints = {.ai_flags = RAI_NUMERICHOST | (is_server ? RAI_PASSIVE : 0),
                                .ai_port_space = RDMA_PS_TCP};
  struct rdma_addrinfo *where = NULL;
  need(rdma_getaddrinfo(argv[2], argv[3], &hints, &where) == 0, "rdma_getaddrinfo");
  struct ibv_qp_init_attr sizes = {.cap = {1, 1, 1, 1, 0}, .sq_sig_all = 1};
  struct rdma_cm_id *endpoint = NULL;
  need(rdma_create_ep(&endpoint, where, NULL, &sizes) == 0, "rdma_create_ep");
  rdma_freeaddrinfo(where);

  struct rdma_cm_id *id = endpoint;
  if (is_server) {
    need(rdma_listen(endpoint, 1) == 0, "rdma_listen");
    printf("%u\n", ntohs(rdma_get_src_port(endpoint)));
    fflush(stdout);
    need(rdma_get_request(endpoint, &id) == 0, "rdma_get_request");
    check_private_data(id);
  }

  static char message[5];
  struct ibv_mr *region = rdma_reg_msgs(id, message, sizeof message);
  need(region != NULL && rdma_post_recv(id, NULL, message, sizeof message, region) == 0, "rdma_post_recv");
  struct rdma_conn_param terms = {
      .private_data = "from C", .private_data_len = 6, .retry_count = 7, .rnr_retry_count = 7};
  need((is_server ? rdma_accept(id, &terms) : rdma_connect(id, &terms)) == 0, "connecting");
  if (!is_server) check_private_data(id);

  struct ibv_wc done;
  need(rdma_get_recv_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS && strcmp(message, "ping") == 0,
       "receiving");
  memcpy(message, "pong", sizeof message);
  need(rdma_post_send(id, NULL, message, sizeof message, region, 0) == 0, "rdma_post_send");
  need(rdma_get_send_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS, "sending");

  rdma_disconnect(id);
  rdma_dereg_mr(region);
  if (is_server) rdma_destroy_ep(id);
  rdma_destroy_ep(endpoint);
  return 0;
}
