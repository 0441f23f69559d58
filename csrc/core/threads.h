// The library's own threads, inside someone else's process.
#pragma once

#include <functional>
#include <thread>

namespace csgan {

// The thread takes none of the host's signals. Throws Error if the system refuses it.
std::thread start_thread(std::function<void()> body);

// Changes in the child of a fork, where the threads that were started before are gone.
unsigned count_forks();

}  // namespace csgan
