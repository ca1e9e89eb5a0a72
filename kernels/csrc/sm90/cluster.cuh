// The blocks of a cluster, which run at the same time and can reach each other's shared memory.
#pragma once

#include "platform.cuh"

namespace kiln::sm90 {

KILN_DEVICE uint32_t cluster_index() {
  uint32_t index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

KILN_DEVICE int rank_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

KILN_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The same place in the shared memory of block `rank` of the cluster.
KILN_DEVICE uint32_t twin_address(const void* pointer, uint32_t rank) {
  uint32_t twin;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(shared_address(pointer)), "r"(rank));
  return twin;
}

template <typename T>
KILN_DEVICE T* in_first_block(T* shared) {
  T* first;
  asm("mapa.u64 %0, %1, 0;" : "=l"(first) : "l"(shared));
  return first;
}

// A thread arrives and waits in turn. Only `arrive_in_cluster` shows its earlier stores to the threads that wait.
KILN_DEVICE void announce_start() { asm volatile("barrier.cluster.arrive.relaxed;"); }
KILN_DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
KILN_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

KILN_DEVICE void sync_cluster() {
  arrive_in_cluster();
  wait_for_cluster();
}

}  // namespace kiln::sm90
