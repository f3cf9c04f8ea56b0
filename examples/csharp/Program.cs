// A station in C# that inspects one frame of raw grey pixels in its own process, with edgesdk's C library.
//
//     make library
//     edgesdk export steel.edge --to native -o steel.native
//     dotnet run --project examples/csharp -- steel.native frame.raw 2048 1000
//
// The exit status is 0 for a clean part, 1 for defects, and 2 if the part was not inspected.
using EdgeSdk;

try
{
    using var detector = new Detector(args[0]); // keep it for the life of your program
    byte[] pixels = File.ReadAllBytes(args[1]); // your camera's buffer
    Box[] defects = detector.Predict(pixels, int.Parse(args[2]), int.Parse(args[3]));
    foreach (Box box in defects)
        Console.WriteLine($"{detector.ClassNames[box.ClassId]} {box.Confidence} {box.X1} {box.Y1} {box.X2} {box.Y2}");
    Console.WriteLine(defects.Length == 0 ? "pass" : "REJECT");
    return defects.Length == 0 ? 0 : 1;
}
catch (Exception error) // a refused frame, a damaged model or a missing library: none of them is a clean part
{
    Console.WriteLine($"REJECT, not inspected: {error.Message}");
    return 2;
}
