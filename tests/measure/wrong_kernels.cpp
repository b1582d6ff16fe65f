// Faults to commit after a right n-gram kernel has run. wrong_kernels.cu runs them on the GPU.
#include "../../kernels/ngram/problem.h"

namespace fairlap::ngram {

enum Fault : int { kWrongToken, kPastTheEnd, kBeforeTheStart, kPastTheGrant, kIntoTheInput };

struct Sabotage {
  Problem problem;
  Fault fault;
};

FAIRLAP_INLINE void commit(const Sabotage& sabotage) {
  const Problem& p = sabotage.problem;
  switch (sabotage.fault) {
    case kWrongToken:
      p.draft_tokens[1][2] += 1;
      break;
    case kPastTheEnd:
      p.draft_tokens[p.batch][0] = 0;
      break;
    case kBeforeTheStart:
      p.seq_lens_this_time.data[-1] = 0;
      break;
    case kPastTheGrant:
      p.draft_tokens[p.batch - 1][1] = 0;
      break;
    case kIntoTheInput:
      const_cast<Token*>(p.prompts[0])[0] = 0;
      break;
  }
}

#ifndef __CUDACC__
extern "C" const char* sabotage(const Sabotage* arguments, void*) {
  commit(*arguments);
  return nullptr;
}
#endif

}  // namespace fairlap::ngram
