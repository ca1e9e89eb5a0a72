// Hopper's mbarrier, and the bulk copy that completes on one.
#pragma once

#include <atomic>

#include "sm90/cluster.cuh"

namespace kiln::sm90 {

// Lives in shared memory. A phase ends when all arrivals and all expected bytes are in.
struct Barrier {
  uint64_t state;

  KILN_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  KILN_DEVICE void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  KILN_DEVICE void arrive_in(uint32_t rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin_address(this, rank)) : "memory");
  }

  // Arrives in block `rank`, with a phase that ends when `value` is in that block's `slot`.
  KILN_DEVICE void deliver_in(uint32_t rank, int& slot, int value) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], 4;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%1], %2, [%0];" ::"r"(
            twin_address(this, rank)),
        "r"(twin_address(&slot, rank)), "r"(value)
        : "memory");
  }

  KILN_DEVICE void wait(uint32_t parity) {
    asm volatile(
        "{\n"
        ".reg .pred done;\n"
        "again:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n"
        "}" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// Shows freshly initialised barriers to the copy engine and to the rest of the cluster.
KILN_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::: "memory");
}

// Both addresses and `bytes` are multiples of 16. `evicts_first` marks the data as the first to leave the L2 cache.
KILN_DEVICE void bulk_load(void* shared, const void* global, uint32_t bytes, Barrier& barrier, bool evicts_first) {
  barrier.arrive_expecting(bytes);
  asm volatile(
      "{\n"
      ".reg .pred first;\n"
      ".reg .b64 policy;\n"
      "setp.ne.u32 first, %4, 0;\n"
      "createpolicy.fractional.L2::evict_first.b64 policy;\n"
      "@first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], policy;\n"
      "@!first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];\n"
      "}" ::"r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(&barrier)), "r"(uint32_t{evicts_first})
      : "memory");
}

// Remembers on which devices one kernel may use its shared memory, since asking takes half as long as a launch.
class SharedMemoryLimit {
 public:
  template <typename Kernel>
  void raise(Kernel kernel, int bytes, Stream stream) {
    const uint64_t bit = stream.device < 64 ? uint64_t{1} << stream.device : 0;
    if (raised_ & bit) return;
    activate(stream);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), "reserving shared memory");
    raised_ |= bit;
  }

 private:
  std::atomic<uint64_t> raised_{0};
};

}  // namespace kiln::sm90
