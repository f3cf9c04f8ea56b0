// edgesdk for C++11 and later: a detector that closes itself, and exceptions in place of statuses. See edgesdk.h.
#ifndef EDGESDK_HPP
#define EDGESDK_HPP

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "edgesdk.h"

namespace edgesdk {

using Box = edgesdk_box;
using Frame = edgesdk_frame;

class Error : public std::runtime_error {
public:
    explicit Error(int code) : std::runtime_error(edgesdk_last_error()), status(static_cast<edgesdk_status>(code)) {}
    edgesdk_status status;
};

// Any number of threads may share one.
class Detector {
public:
    explicit Detector(const std::string &path, int threads = 0) {
        edgesdk_detector *opened;
        check(edgesdk_open(path.c_str(), threads, &opened));
        handle.reset(opened);
    }

    static Detector from_memory(const void *bytes, size_t size, int threads = 0) {
        Detector detector;
        edgesdk_detector *opened;
        check(edgesdk_open_memory(bytes, size, threads, &opened));
        detector.handle.reset(opened);
        return detector;
    }

    // Empty for a good part. A frame that was not inspected throws Error.
    std::vector<Box> predict(const Frame &frame) const {
        std::vector<Box> boxes(handle ? static_cast<size_t>(info().max_boxes) : 0);
        int count;
        check(edgesdk_predict(handle.get(), &frame, boxes.data(), static_cast<int>(boxes.size()), &count));
        return std::vector<Box>(boxes.begin(), boxes.begin() + count);
    }

    const edgesdk_info &info() const { return *edgesdk_describe(handle.get()); }
    const char *name_of(const Box &box) const { return info().class_names[box.class_id]; }

private:
    Detector() = default;
    static void check(int status) {
        if (status) throw Error(status);
    }
    std::unique_ptr<edgesdk_detector, void (*)(edgesdk_detector *)> handle{nullptr, edgesdk_close};
};

}  // namespace edgesdk

#endif
