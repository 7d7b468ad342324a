#include "transport/private_descriptor.h"

#include <fcntl.h>
#include <pthread.h>

#include <set>

#include "host/base/mutex.h"
#include "hotrow/error.h"

namespace hotrow::transport {
namespace {

// All private descriptors, which a forked child lets go of.
class OpenDescriptors {
 public:
  // It is never destroyed, since other threads may close them while the process exits.
  static OpenDescriptors& instance() {
    static auto* const all = new OpenDescriptors;
    return *all;
  }

  void add(int descriptor) {
    const Lock lock(mutex_);
    descriptors_.insert(descriptor);
  }

  void remove(int descriptor) {
    const Lock lock(mutex_);
    descriptors_.erase(descriptor);
  }

 private:
  OpenDescriptors() {
    if (pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                       [] { instance().release_in_child(); }) != 0) {
      throw OutOfMemory("cannot register a handler for forks");
    }
  }

  // The numbers stay taken, since the child has copies of the objects that own them.
  void release_in_child() HOTROW_UNCHECKED {
    const FileDescriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
    for (const int descriptor : descriptors_) dup3(nothing.get(), descriptor, O_CLOEXEC);
    mutex_.unlock();
  }

  Mutex mutex_;
  std::set<int> descriptors_ HOTROW_GUARDED_BY(mutex_);
};

}  // namespace

PrivateDescriptor::PrivateDescriptor(int number) : descriptor_(number) {
  if (is_open()) OpenDescriptors::instance().add(number);
}

// NOLINTNEXTLINE(bugprone-exception-escape): an open descriptor has already made the list
PrivateDescriptor::~PrivateDescriptor() {
  if (is_open()) OpenDescriptors::instance().remove(get());
}

}  // namespace hotrow::transport
