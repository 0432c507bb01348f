/* Checks messages of 1 B to 4 MiB, collectives and one-sided operations, on any number of ranks. */
#include <mpi.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

enum { longest = 4 << 20, window_words = 1 << 14 };

static int rank, ranks, left, right;
static unsigned char sent[longest], received[longest];

static void expect(int holds, char const *what) {
  if (holds) return;
  fprintf(stderr, "rank %d: wrong %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void fill(unsigned char *bytes, int size, int seed) {
  for (int index = 0; index < size; ++index) bytes[index] = (unsigned char)((index + seed) % 251);
}

static int is_filled(unsigned char const *bytes, int size, int seed) {
  for (int index = 0; index < size; ++index) {
    if (bytes[index] != (index + seed) % 251) return 0;
  }
  return 1;
}

static void check_messages(void) {
  for (int size = 1; size <= longest; size *= 4) {
    fill(sent, size, size + rank);
    MPI_Sendrecv(sent, size, MPI_BYTE, right, 0, received, size, MPI_BYTE, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    expect(is_filled(received, size, size + left), "message");
  }
}

static void check_collectives(void) {
  int const part = 1 << 16;
  int sum = 0;
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  expect(sum == ranks * (ranks - 1) / 2, "sum");
  fill(sent, part, rank);
  MPI_Bcast(sent, part, MPI_BYTE, ranks - 1, MPI_COMM_WORLD);
  expect(is_filled(sent, part, ranks - 1), "broadcast");
  for (int to = 0; to < ranks; ++to) fill(sent + (ptrdiff_t)to * part, part, rank * ranks + to);
  MPI_Alltoall(sent, part, MPI_BYTE, received, part, MPI_BYTE, MPI_COMM_WORLD);
  for (int from = 0; from < ranks; ++from)
    expect(is_filled(received + (ptrdiff_t)from * part, part, from * ranks + rank), "all-to-all");
}

/* The window's first word is a counter, and the rest takes a neighbour's bytes. */
static void check_one_sided(void) {
  int const size = (window_words - 1) * sizeof(long);
  long const one = 1;
  long before = -1;
  long *memory = calloc(window_words, sizeof(long));
  MPI_Win window;
  MPI_Win_create(memory, window_words * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  fill(sent, size, rank);
  MPI_Win_fence(0, window);
  MPI_Put(sent, size, MPI_BYTE, right, 1, size, MPI_BYTE, window);
  MPI_Win_fence(0, window);
  expect(is_filled((unsigned char *)(memory + 1), size, left), "put");
  MPI_Get(received, size, MPI_BYTE, right, 1, size, MPI_BYTE, window);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  expect(is_filled(received, size, rank), "get");

  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
  MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, window);
  MPI_Win_unlock(0, window);
  long sum = 0;
  MPI_Allreduce(&before, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  expect(sum == ranks * (ranks - 1) / 2, "fetch-and-add");
  MPI_Win_free(&window);
  free(memory);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  left = (rank + ranks - 1) % ranks;
  right = (rank + 1) % ranks;
  check_messages();
  check_collectives();
  check_one_sided();
  printf("rank %d of %d is right\n", rank, ranks);
  return MPI_Finalize();
}
