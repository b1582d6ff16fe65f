// The host's side of the wall and step timers. It is C++ so that no Python is timed.
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>

namespace fairlap::timing {

using Clock = std::chrono::steady_clock;
using Entry = const char* (*)(void* arguments, void* stream);

// Mirrored by harness/fairlap/measure/timing/host.py.
struct Stopwatch {
  Entry launch;
  void* arguments;
  Entry wait;  // null where the result is ready on return
  double elapsed_us;
};

static double microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

extern "C" const char* fairlap_time_call(Stopwatch* watch, void* stream) {
  const Clock::time_point start = Clock::now();
  const char* error = watch->launch(watch->arguments, stream);
  if (!error && watch->wait) error = watch->wait(nullptr, stream);
  watch->elapsed_us = microseconds(Clock::now() - start);
  return error;
}

// A list of these ends with a null entry. Mirrored by harness/fairlap/measure/timing/step.py.
struct Call {
  Entry entry;
  void* arguments;
};

extern "C" const char* fairlap_call_in_order(const Call* call, void* stream) {
  for (; call->entry; ++call) {
    if (const char* error = call->entry(call->arguments, stream)) return error;
  }
  return nullptr;
}

// OpenMP's threads spin meanwhile, as under OMP_WAIT_POLICY=active, which only a new process reads.
extern "C" const char* fairlap_with_threads_awake(const Call* calls, void* stream) {
  const char* error = nullptr;
  std::atomic<bool> done{false};
#pragma omp parallel
  {
    if (omp_get_thread_num() == 0) {
      error = fairlap_call_in_order(calls, stream);
      done = true;
    }
    while (!done) {
    }
  }
  return error;
}

// The smallest step that two readings show.
extern "C" const char* fairlap_clock_resolution(double* resolution_us, void* /*stream*/) {
  Clock::duration smallest = Clock::duration::max();
  for (int trial = 0; trial < 100; ++trial) {
    const Clock::time_point start = Clock::now();
    Clock::time_point next;
    while ((next = Clock::now()) == start) {
    }
    smallest = std::min(smallest, next - start);
  }
  *resolution_us = microseconds(smallest);
  return nullptr;
}

// Sets OpenMP's number of threads, and leaves the previous number in `threads`.
extern "C" const char* fairlap_swap_threads(int* threads, void* /*stream*/) {
  const int previous = omp_get_max_threads();
  omp_set_num_threads(*threads);
  *threads = previous;
  return nullptr;
}

}  // namespace fairlap::timing
