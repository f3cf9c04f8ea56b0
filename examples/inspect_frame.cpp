// Inspects one frame of raw BGR pixels in this process, with edgesdk's C library.
//
//     make library
//     edgesdk export steel.edge --to native -o steel.native
//     export PKG_CONFIG_PATH=dist/library/linux-x86_64 LD_LIBRARY_PATH=dist/library/linux-x86_64
//     g++ examples/inspect_frame.cpp $(pkg-config --cflags --libs edgesdk) -o inspect_frame
//     ./inspect_frame steel.native frame.raw 2048 1000
//
// The exit status is 0 for a clean part, 1 for defects, and 2 if the part was not inspected.
#include <edgesdk.hpp>
#include <fstream>
#include <iostream>

int main(int count, char **arguments) try {
    if (count != 5) throw std::runtime_error("give the model, the frame, its width and its height");
    edgesdk::Detector detector(arguments[1]);  // keep it for the life of your program
    const int width = std::stoi(arguments[3]), height = std::stoi(arguments[4]);
    std::ifstream file(arguments[2], std::ios::binary);
    std::vector<char> pixels(std::istreambuf_iterator<char>(file), {});  // your camera's buffer
    if (int64_t(pixels.size()) != int64_t(3) * width * height) throw std::runtime_error("the frame has another size");
    const auto defects = detector.predict({pixels.data(), width, height, 3 * width, 3, 8, false});
    for (const edgesdk::Box &box : defects)
        std::cout << detector.name_of(box) << ' ' << box.confidence << ' ' << box.x1 << ' ' << box.y1 << ' ' << box.x2
                  << ' ' << box.y2 << '\n';
    std::cout << (defects.empty() ? "pass\n" : "REJECT\n");
    return !defects.empty();
} catch (const std::exception &error) {
    std::cout << "REJECT, not inspected: " << error.what() << '\n';
    return 2;
}
