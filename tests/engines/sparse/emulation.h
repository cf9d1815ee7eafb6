// What hopper/instructions.cuh and `multiply` do, on a CPU, with a thread for each of a block's.
// Copies and products end at once, so this shows where values go, and not whether they are awaited.

#include <algorithm>
#include <barrier>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#define __global__
#define __launch_bounds__(...)
using std::max, std::min;
using Half = _Float16;
using Operand = unsigned long long;
struct uint4 { unsigned x, y, z, w; };
struct float2 { float x, y; };
struct Signal { int times, given; };

thread_local uint4 threadIdx;
uint4 blockIdx, gridDim;
alignas(16) char memory[1024 + SHARED];
uint4 registers[1024];
std::deque<std::barrier<>> barriers;  // the block's, the first four warps', then each warp's
std::mutex signalling;

unsigned shared_memory() { return 1024; }
template <class T> T& shared_at(unsigned address) { return *(T*)(memory + address); }
int warp_number() { return threadIdx.x / 32; }
void __syncthreads() { barriers[0].arrive_and_wait(); }
void meet() { barriers[1].arrive_and_wait(); }
void meet_warp() { barriers[2 + warp_number()].arrive_and_wait(); }
void follow() {}
void publish() {}
void await_pieces() {}
void begin_products() {}
void end_products() {}
template <int> void await_products() { meet_warp(); }
void hold(float*) {}

template <bool RELU_FIRST> unsigned pack(float low, float high) {
  Half pair[] = {Half(RELU_FIRST && low < 0 ? 0 : low), Half(RELU_FIRST && high < 0 ? 0 : high)};
  return *(unsigned*)pair;
}

void fetch_piece(unsigned address, const Half* from, bool wanted) {
  shared_at<uint4>(address) = wanted ? *(uint4*)from : uint4{};
}

void make_signal(unsigned signal, int times) { shared_at<Signal>(signal) = {times, 0}; }

void give_signal(unsigned signal) {
  std::lock_guard lock(signalling);
  ++shared_at<Signal>(signal).given;
}

void fetch_block(unsigned address, const char* from, int bytes, unsigned signal) {
  memcpy(memory + address, from, bytes);
  give_signal(signal);
}

void await_signal(unsigned signal, unsigned earlier) {
  for (;; std::this_thread::yield()) {
    std::lock_guard lock(signalling);
    auto [times, given] = shared_at<Signal>(signal);
    if (given / times % 2 != earlier % 2) return;
  }
}

// One value of a warp's four 8 x 8 matrices.
Half held(int matrix, int row, int column) {
  return ((Half*)&registers[32 * warp_number() + 4 * row + column / 2])[2 * matrix + column % 2];
}

void write_columns(unsigned address, uint4 matrices) {
  registers[threadIdx.x] = matrices;
  meet_warp();
  for (int row = 0; row < 8; ++row)
    shared_at<Half>(address + 2 * row) = held(threadIdx.x % 32 / 8, row, threadIdx.x % 8);
  meet_warp();
}

float element(Operand operand, int row, int k) {
  unsigned start = 16 * (operand & 0x3FFF) + row / 8 * 16 * (operand >> 32 & 0x3FFF);
  unsigned address = start + row % 8 * 128 + 2 * k;
  return shared_at<Half>(address ^ (address >> 3 & 0x70));
}

template <int N> void accumulate(float (&sums)[N], auto left, Operand right) {
  for (int at = 0; at < N; ++at) {
    int row = threadIdx.x % 32 / 4 + at / 2 % 2 * 8;
    int column = at / 4 * 8 + threadIdx.x % 4 * 2 + at % 2;
    for (int k = 0; k < 16; ++k) sums[at] += float(left(row, k)) * element(right, column, k);
  }
}

template <int N> void multiply(float (&sums)[N], Operand left, Operand right) {
  int first = warp_number() % 4 * 16;
  accumulate(sums, [=](int row, int k) { return element(left, first + row, k); }, right);
}

template <int N> void multiply(float (&sums)[N], uint4 left, Operand right) {
  registers[threadIdx.x] = left;
  meet_warp();
  accumulate(sums, [](int row, int k) { return held(row / 8 + k / 8 * 2, row % 8, k % 8); }, right);
  meet_warp();
}

// Every argument of a kernel is passed as a 64-bit integer is.
using Kernel = void (*)(long, long, long, long, long, long, long, long, long);

extern "C" void launch(Kernel kernel, long* v, unsigned across, unsigned down, int warps) {
  gridDim = {across, down};
  barriers.clear();
  for (int at = 0; at < 2 + warps; ++at) barriers.emplace_back(at > 1 ? 32 : at ? 128 : 32 * warps);
  for (unsigned block = 0; block < across * down; ++block) {
    blockIdx = {block % across, block / across};
    memset(memory, 0xFF, sizeof memory);  // NaN
    std::vector<std::jthread> threads;
    for (unsigned thread = 0; thread < 32 * warps; ++thread)
      threads.emplace_back([=] {
        threadIdx.x = thread;
        kernel(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8]);
      });
  }
}
