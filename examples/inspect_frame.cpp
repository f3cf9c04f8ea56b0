// Inspects one frame of raw BGR pixels in this process, with ONNX Runtime alone.
//
//     edgesdk export steel.edge --to onnx --whole -o steel.onnx
//     g++ -std=c++17 inspect_frame.cpp -I$ORT/include -L$ORT/lib -lonnxruntime -o inspect_frame
//     ./inspect_frame steel.onnx frame.raw 2048 1000
//
// The exit status is 0 for a clean part, 1 for defects, and 2 if the part was not inspected.
#include <onnxruntime_cxx_api.h>
#include <filesystem>
#include <fstream>
#include <iostream>

int main(int count, char **arguments) try {
    if (count != 5) throw std::runtime_error("give the model, the frame, its width and its height");
    Ort::Env environment;  // keep this and the session for the life of your program
    Ort::Session session(environment, std::filesystem::path(arguments[1]).c_str(), Ort::SessionOptions());
    const int64_t shape[] = {std::stoll(arguments[4]), std::stoll(arguments[3]), 3};
    std::ifstream file(arguments[2], std::ios::binary);
    std::vector<uint8_t> pixels(std::istreambuf_iterator<char>(file), {});  // your camera's buffer
    if (int64_t(pixels.size()) != shape[0] * shape[1] * 3) throw std::runtime_error("the frame has another size");
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    auto frame = Ort::Value::CreateTensor(memory, pixels.data(), pixels.size(), shape, 3);
    const char *inputs[] = {"frame"}, *outputs[] = {"boxes", "scores", "class_ids", "truncated"};
    auto found = session.Run(Ort::RunOptions(), inputs, &frame, 1, outputs, 4);
    const size_t defects = found[1].GetTensorTypeAndShapeInfo().GetElementCount();
    for (size_t i = 0; i < defects; i++) {
        const float *box = found[0].GetTensorData<float>() + 4 * i, score = found[1].GetTensorData<float>()[i];
        const int64_t class_id = found[2].GetTensorData<int64_t>()[i];
        if (class_id < 0) throw std::runtime_error("the frame cannot be judged, or the model failed");
        std::cout << class_id << ' ' << score << ' ' << box[0] << ' ' << box[1] << ' ' << box[2] << ' ' << box[3] << '\n';
    }
    if (*found[3].GetTensorData<bool>()) std::cerr << "There are more defects than max_det allows.\n";
    return defects > 0;
} catch (const std::exception &error) {
    std::cout << "REJECT, not inspected: " << error.what() << '\n';
    return 2;
}
