// What the stand-in's driver, cuBLASLt and processor share. One lock guards all of it.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

#include "thread.h"

namespace standin {

// A block's shared memory is the least of any supported card, that of compute capability 8.6 and 8.9,
// unless STANDIN_SHARED_BYTES says otherwise. It can be raised to an A100's.
constexpr unsigned USUAL_SHARED = 99 * 1024, MAX_SHARED = 163 * 1024;

extern std::mutex lock;

struct Span {
  uintptr_t begin = 0, end = 0;
  bool holds(uintptr_t address, size_t size) const { return address >= begin && address < end && size <= end - address; }
};

// device_span is the current card's allocation that holds address, or an empty span.
Span device_span(uintptr_t address);

// reach tells of an access by the running kernel, and returns what is wrong with it, or null.
// It sets span, unless that is null, to the addresses for which the same holds.
const char* reach(uintptr_t address, size_t size, bool write, Span* span);

// context is this thread's.
CUcontext context();

// refuse explains a misuse, on standard error and in the next cuGetErrorString, and returns status.
CUresult refuse(CUresult status, const char* format, ...) __attribute__((format(printf, 2, 3)));

// usable checks that this thread has a context that no kernel has faulted in.
CUresult usable();

// enqueue adds work to a stream, or to the graph that it is capturing. Work with a label takes time.
CUresult enqueue(CUstream stream, std::function<CUresult()> work, const std::string& label = "");

// run_grid runs a kernel to its end, and returns what it did wrong, if anything.
std::string run_grid(const Entry& entry, Dim grid, unsigned threads, unsigned shared_bytes, const void* args);

}  // namespace standin
