// Hopper's instructions, by what they do. Shared memory is addressed by its offset in bytes.

struct Half { unsigned short bits; };

unsigned shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return __cvta_generic_to_shared(memory);
}

// Wait for the kernel ahead, then let the next one start.
void follow() {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

// Two values in FP16, the first in the low half. A NaN stays one.
template <bool RELU_FIRST> unsigned pack(float low, float high) {
  unsigned pair;
  if (RELU_FIRST) asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <class T> T& shared_at(unsigned address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// A barrier for the block's first four warps.
void meet() { asm volatile("bar.sync 1, 128;" ::: "memory"); }

// A warp holds four 8 x 8 matrices as sums are held. Lane i says where column i % 8 of the
// matrix i / 8 goes.
void write_columns(unsigned address, uint4 matrices) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(address), "r"(matrices.x), "r"(matrices.y), "r"(matrices.z), "r"(matrices.w)
               : "memory");
}

// Start to copy 16 bytes, or to write zeros.
void fetch_piece(unsigned address, const Half* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(address), "l"(from), "r"(wanted ? 16 : 0) : "memory");
}

// Let the tensor cores and the copy engine see what this thread has put in shared memory.
void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

void await_pieces() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A signal is 8 bytes. It goes off each time that it has been given so many times.
void make_signal(unsigned signal, int times) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(signal), "r"(times) : "memory");
}

void give_signal(unsigned signal) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(signal) : "memory");
}

// The signal is given once the bytes are there.
void fetch_block(unsigned address, const char* from, int bytes, unsigned signal) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :: "r"(address), "l"(from), "r"(bytes), "r"(signal) : "memory");
}

// earlier: how often it has gone off before.
void await_signal(unsigned signal, unsigned earlier) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
      "@!done bra again; }"
      :: "r"(signal), "r"(earlier % 2) : "memory");
}

// Products run in the background, in groups. `multiply` is written out by kernels.py.
void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int GROUPS_LEFT> void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(GROUPS_LEFT) : "memory");
}

// Keeps the compiler from moving any use of these registers past this point.
template <int N> void hold(float (&sums)[N]) {
#pragma unroll
  for (int at = 0; at < N; ++at) asm volatile("" : "+f"(sums[at]) :: "memory");
}

// In a form that the compiler knows to be the same for the whole warp.
int warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
