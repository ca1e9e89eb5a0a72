// Which tiles of the logits each pair of blocks computes, and in what order.
#pragma once

#include "sm90/barrier.cuh"

namespace kiln::sm90 {

constexpr int kConsumers = 2;
constexpr int kConsumerRows = 128;
constexpr int kTileRows = kConsumers * kConsumerRows;
constexpr int kPairColumns = 2 * kTileColumns;
constexpr int kBandBytes = 16 << 20;

struct Job {
  int row;
  int column;
  int idle_consumer;  // or -1

  KILN_DEVICE bool occupies(int consumer, int rows) const {
    return consumer != idle_consumer && row + consumer * kConsumerRows < rows;
  }
};

// A band of rows, small enough to stay in L2, crosses the whole vocabulary before the next begins.
struct Schedule {
  int rows;
  int row_tiles;
  int column_tiles;
  int band_tiles;
  int whole_jobs;
  int jobs;

  Schedule() = default;

  __host__ __device__ Schedule(int rows, int vocabulary, int hidden_size, int pairs)
      : rows(rows), row_tiles(ceil_div(rows, kTileRows)), column_tiles(ceil_div(vocabulary, kPairColumns)) {
    const int fitting = kBandBytes / (int{sizeof(uint16_t)} * kTileRows) / hidden_size;
    const int bands = ceil_div(row_tiles, fitting > 1 ? fitting : 1);
    band_tiles = bands ? ceil_div(row_tiles, bands) : 0;

    // A last wave that would leave half of the pairs idle is split by rows, and so takes half as long.
    const int tiles = row_tiles * column_tiles;
    const int split = 2 * (tiles % pairs) <= pairs ? tiles % pairs : 0;
    whole_jobs = tiles - split;
    jobs = tiles + split;
  }

  KILN_DEVICE Job operator[](int job) const {
    const int extra = job - whole_jobs;
    const int tile = extra < 0 ? job : whole_jobs + extra / 2;
    const int band_start = tile / (band_tiles * column_tiles) * band_tiles;
    const int within = tile - band_start * column_tiles;
    const int height = min(band_tiles, row_tiles - band_start);
    const int rank = blockIdx.x % 2;
    return {(band_start + within % height) * kTileRows, within / height * kPairColumns + rank * kTileColumns,
            extra < 0 ? -1 : extra % 2};
  }
};

// Pairs take jobs from one counter. With fixed shares they drift apart, since multiprocessors differ
// in speed, and then no longer find each other's operands in L2.
struct JobQueue {
  // More than the jobs by which a producer can lead a consumer, so a slot is free when it comes round.
  static constexpr int kSlots = 8;

  Barrier ready[kSlots];
  int jobs[kSlots];

  // One thread of the pair claims the pair's `turn`th job. With no counter, each pair has one job.
  KILN_DEVICE void claim(uint32_t turn, int* counter) {
    const int job = counter ? atomicAdd(counter, 1) : turn == 0 ? blockIdx.x / 2 : INT32_MAX;
    for (int rank = 0; rank < 2; ++rank) ready[turn % kSlots].deliver_in(rank, jobs[turn % kSlots], job);
  }

  KILN_DEVICE int receive(uint32_t turn) {
    ready[turn % kSlots].wait(turn / kSlots % 2);
    return jobs[turn % kSlots];
  }
};

}  // namespace kiln::sm90
