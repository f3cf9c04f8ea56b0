// library MODEL FRAMES WIDTH HEIGHT THREADS: prints a line when it has the first result, and then its peak memory in
// MB. For each line that it reads, it inspects all the raw BGR frames and prints a line. With WHOLE it uses ONNX
// Runtime.
#include <fstream>
#include <iostream>
#include <vector>
#ifdef WHOLE
#include <onnxruntime_cxx_api.h>
#else
#include <edgesdk.hpp>
#endif

int main(int, char **arguments) {
    const int width = std::stoi(arguments[3]), height = std::stoi(arguments[4]), threads = std::stoi(arguments[5]);
#ifdef WHOLE
    Ort::Env environment;
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(threads);
    Ort::Session session(environment, arguments[1], options);
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const auto inspect = [&](std::vector<uint8_t> &pixels) {
        const int64_t shape[] = {height, width, 3};
        const auto frame = Ort::Value::CreateTensor(memory, pixels.data(), pixels.size(), shape, 3);
        const char *inputs[] = {"frame"}, *outputs[] = {"boxes", "scores", "class_ids"};
        return session.Run(Ort::RunOptions(), inputs, &frame, 1, outputs, 3)[1]
            .GetTensorTypeAndShapeInfo()
            .GetElementCount();
    };
#else
    const edgesdk::Detector detector(arguments[1], threads);
    const auto inspect = [&](std::vector<uint8_t> &pixels) {
        return detector.predict({pixels.data(), width, height, 3 * width, 3, 8, false}).size();
    };
#endif
    std::ifstream file(arguments[2], std::ios::binary), status("/proc/self/status");
    std::vector<uint8_t> pixels(3 * width * height);
    const auto read = [&] { return bool(file.read(reinterpret_cast<char *>(pixels.data()), pixels.size())); };
    read();
    std::cout << inspect(pixels) << std::endl;
    std::string word;
    while (status >> word && word != "VmHWM:") {}
    status >> word;
    std::cout << std::stod(word) * 1024 / 1e6 << std::endl;
    std::vector<std::vector<uint8_t>> frames{pixels};
    while (read()) frames.push_back(pixels);
    while (std::getline(std::cin, word)) {
        size_t boxes = 0;
        for (auto &frame : frames) boxes += inspect(frame);
        std::cout << boxes << std::endl;
    }
}
