// What compiled programs call: an allocator that knows every block of a call, and a way to abandon
// the call. Together they let a failed check or a stop request end a device without a leak.
//
// Only compiled code and the functions below are on the stack when one of them unwinds, and none
// of those holds an object with a destructor at that point.

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <unordered_map>

namespace {

// runtime/device.py mirrors these. A positive status is the number of a failed check.
enum Status : int64_t { Done = 0, Stopped = -1, OutOfMemory = -2, OutOfStack = -3 };

// Repeated, this is a NaN of every float type and a huge integer.
constexpr uint16_t poisonPattern = 0x7FFF;
constexpr size_t alignment = 64;
constexpr size_t hugePage = 2 << 20;
constexpr size_t stackReserve = 512 << 10;

// Freed blocks are kept for reuse, because fresh pages cost more than the arithmetic on them.
class Arena {
public:
  explicit Arena(size_t budget) : budget(budget) {}

  ~Arena() {
    releaseAll();
    dropIdle();
  }

  void *allocate(size_t size) {
    if (size > budget - liveBytes)
      return nullptr;
    size = size / alignment * alignment + alignment;
    void *block;
    auto fit = idle.lower_bound(size);
    if (fit != idle.end() && fit->first <= 2 * size) {
      size = fit->first;
      block = fit->second;
      idle.erase(fit);
      idleBytes -= size;
    } else {
      if (idleBytes > 4 * peakBytes || idleBytes + liveBytes + size > budget)
        dropIdle();
      block = fresh(size);
      if (!block)
        return nullptr;
    }
    live[block] = size;
    liveBytes += size;
    peakBytes = std::max(peakBytes, liveBytes);
    return liveBytes <= budget ? block : nullptr;
  }

  void release(void *block) {
    auto found = live.find(block);
    if (found == live.end())
      return;
    idle.emplace(found->second, block);
    idleBytes += found->second;
    liveBytes -= found->second;
    live.erase(found);
  }

  void releaseAll() {
    while (!live.empty())
      release(live.begin()->first);
  }

private:
  // Huge pages spare BLAS many TLB misses.
  static void *fresh(size_t size) {
    void *block;
    bool large = size >= hugePage;
    if (posix_memalign(&block, large ? hugePage : alignment, size))
      return nullptr;
    if (large)
      madvise(block, size, MADV_HUGEPAGE);
    return block;
  }

  void dropIdle() {
    for (auto [size, block] : idle)
      std::free(block);
    idle.clear();
    idleBytes = 0;
  }

  std::unordered_map<void *, size_t> live;
  std::multimap<size_t, void *> idle;
  size_t budget, liveBytes = 0, idleBytes = 0, peakBytes = 0;
};

struct Device {
  Device(int64_t index, size_t budget, bool poison) : index(index), poison(poison), arena(budget) {}

  int64_t index;
  bool poison;
  Arena arena;
  std::atomic<bool> stop = false;
  char *stackLimit = nullptr;
  int64_t status = Done;
  std::jmp_buf exit;
};

thread_local Device *current;

[[noreturn]] void unwind(int64_t status) {
  current->status = status;
  std::longjmp(current->exit, 1);
}

char *stackLimit() {
  pthread_attr_t attributes;
  void *lowest;
  size_t size;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return static_cast<char *>(lowest) + std::min(stackReserve, size / 2);
}

// MLIR's descriptors. A ranked one continues with a size, then a stride, for each dimension.
struct Ranked {
  char *allocated, *data;
  int64_t offset;
  const int64_t *sizes() const { return &offset + 1; }
};

struct Unranked {
  int64_t rank;
  Ranked *ranked;
};

void copyStrided(int64_t width, int64_t rank, const int64_t *sizes, const char *from,
                 const int64_t *fromStrides, char *to, const int64_t *toStrides) {
  if (rank == 0) {
    std::memmove(to, from, width);
  } else if (rank == 1 && *fromStrides == 1 && *toStrides == 1) {
    std::memmove(to, from, width * *sizes);
  } else {
    for (int64_t i = 0; i < *sizes; ++i)
      copyStrided(width, rank - 1, sizes + 1, from + i * *fromStrides * width, fromStrides + 1,
                  to + i * *toStrides * width, toStrides + 1);
  }
}

template <typename To, typename From> To bitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

} // namespace

extern "C" {

// For Python.

Device *mesh_device_create(int64_t index, size_t budget, bool poison) {
  return new Device(index, budget, poison);
}

void mesh_device_destroy(Device *device) { delete device; }

void mesh_device_set_stop(Device *device, bool stop) { device->stop = stop; }

int64_t mesh_device_run(Device *device, void (*entry)(void **), void **arguments) {
  current = device;
  device->status = Done;
  device->stackLimit = stackLimit();
  if (!setjmp(device->exit))
    entry(arguments);
  device->arena.releaseAll();
  return device->status;
}

// For compiled code.

int64_t mesh_device_index() { return current->index; }

void mesh_fail(int64_t check) { unwind(check); }

void mesh_poll() {
  if (current->stop.load(std::memory_order_relaxed))
    unwind(Stopped);
  if (static_cast<char *>(__builtin_frame_address(0)) < current->stackLimit)
    unwind(OutOfStack);
}

void *_mlir_memref_to_llvm_alloc(size_t size) {
  mesh_poll();
  void *block = current->arena.allocate(size);
  if (!block)
    unwind(OutOfMemory);
  if (current->poison)
    std::fill_n(static_cast<uint16_t *>(block), (size + 1) / 2, poisonPattern);
  return block;
}

void _mlir_memref_to_llvm_free(void *block) { current->arena.release(block); }

void memrefCopy(int64_t width, const Unranked *source, const Unranked *target) {
  int64_t rank = source->rank;
  const Ranked &from = *source->ranked, &to = *target->ranked;
  copyStrided(width, rank, from.sizes(), from.data + from.offset * width, from.sizes() + rank,
              to.data + to.offset * width, to.sizes() + rank);
}

// LLVM calls these to round to bf16, and libgcc has them only from GCC 13. The result travels in
// the low half of a float register.

float __truncsfbf2(float value) {
  auto bits = bitCast<uint32_t>(value);
  bits = value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1);
  return bitCast<float>(bits >> 16);
}

float __truncdfbf2(double value) { return __truncsfbf2(static_cast<float>(value)); }
}
