// Threads that throw through deep stacks with destructors, rethrow, and pass exceptions on.
#include <cstdio>
#include <functional>
#include <future>
#include <stdexcept>
#include <string>
#include <vector>

struct Tally {
    long &count;
    ~Tally() {
        count++;
    }
};

static long descend(int depth, int round, long &destroyed) {
    Tally tally{destroyed};
    if (depth == 0) {
        switch (round % 4) {
        case 0:
            throw std::runtime_error(std::to_string(round));
        case 1:
            return std::vector<int>(3).at(round + 3);
        case 2:
            return std::stol("not a number");
        default:
            return round;
        }
    }
    std::function<long()> deeper = [&] { return descend(depth - 1, round, destroyed); };
    if (depth % 5) {
        return deeper() + 1;
    }
    try {
        return deeper();
    } catch (const std::out_of_range &) {
        std::throw_with_nested(std::length_error("nested"));
    } catch (...) {
        throw;
    }
}

static void work(int rounds) {
    long destroyed = 0, sum = 0;
    for (int round = 0; round < rounds; round++) {
        try {
            sum += descend(round % 13, round, destroyed);
        } catch (const std::exception &error) {
            sum += static_cast<long>(std::string(error.what()).size());
        }
    }
    throw std::range_error(std::to_string(sum) + " " + std::to_string(destroyed));
}

int main() {
    std::vector<std::future<void>> workers;
    for (int rounds = 2000; rounds < 2003; rounds++) {
        workers.push_back(std::async(std::launch::async, work, rounds));
    }
    for (auto &worker : workers) {
        try {
            worker.get();
        } catch (const std::range_error &result) {
            std::puts(result.what());
        }
    }
}
