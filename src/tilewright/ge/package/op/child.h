// Running a program from an argument list, with a time limit.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

namespace tilewright {

struct Outcome {
    std::string output;  // both streams
    bool timed_out = false;
};

// Whether the writers closed the pipe in time.
inline bool ReadAll(int pipe, double seconds, std::string& text) {
    using Clock = std::chrono::steady_clock;
    const auto started = Clock::now();
    while (true) {
        const double left = seconds - std::chrono::duration<double>(Clock::now() - started).count();
        if (left <= 0) return false;
        pollfd wanted = {pipe, POLLIN, 0};
        if (poll(&wanted, 1, int(std::min(left, 60.0) * 1000) + 1) <= 0) continue;
        char block[4096];
        const ssize_t count = read(pipe, block, sizeof block);
        if (count > 0) text.append(block, count);
        else if (count == 0 || errno != EINTR) return true;
    }
}

// The child leads a process group, so that the compilers that it starts are stopped with it.
inline Outcome RunChild(std::vector<std::string> command, double seconds) {
    std::vector<char*> words;
    for (std::string& word : command) words.push_back(word.data());
    words.push_back(nullptr);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) throw std::runtime_error(std::string("cannot make a pipe: ") + std::strerror(errno));

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDERR_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t child = 0;
    const int error = posix_spawnp(&child, words[0], &files, &attributes, words.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        throw std::runtime_error("cannot start " + command[0] + ": " + std::strerror(error) + "; set TILEWRIGHT_PYTHON");
    }

    Outcome outcome;
    outcome.timed_out = !ReadAll(ends[0], seconds, outcome.output);
    if (outcome.timed_out) {
        kill(-child, SIGTERM);  // it has a moment to remove its temporary files
        ReadAll(ends[0], 5, outcome.output);
        kill(-child, SIGKILL);
    }
    close(ends[0]);
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {}
    return outcome;
}

}  // namespace tilewright
