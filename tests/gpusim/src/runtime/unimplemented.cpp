// Every function the real libcudart exports, as a weak stub: a program that merely references one
// still loads, and one that calls it is told so.
#include "base/basics.h"

#define GPUSIM_FUNCTION(name)                                                     \
  extern "C" [[gnu::weak]] void name() {                                          \
    gpusim::fatal(#name " is not implemented (see \"Extending\" in the README)"); \
  }
#include "runtime_functions.inc"  // generated from the real library's symbol table
