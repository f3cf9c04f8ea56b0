// A station in C# that asks `edgesdk serve` about one frame of raw grey pixels.
//
//     edgesdk serve steel.edge
//     dotnet run --project examples/csharp -- http://127.0.0.1:8080/ frame.raw 2048 1000
//
// The exit status is 0 for a clean part, 1 for defects, and 2 if the part was not inspected.
using System.Net.Http.Json;
using System.Text.Json;

// Keep one client for the life of your program, so that it keeps its connection.
using var client = new HttpClient { BaseAddress = new Uri(args[0]), Timeout = TimeSpan.FromSeconds(5) };
if (Environment.GetEnvironmentVariable("EDGESDK_TOKEN") is { } token)
    client.DefaultRequestHeaders.Authorization = new("Bearer", token);
try
{
    var pixels = new ByteArrayContent(File.ReadAllBytes(args[1])); // your camera's buffer
    using var reply = await client.PostAsync($"predict?width={args[2]}&height={args[3]}&channels=1", pixels);
    if (!reply.IsSuccessStatusCode)
        throw new HttpRequestException(await reply.Content.ReadAsStringAsync());
    var defects = (await reply.Content.ReadFromJsonAsync<JsonElement>()).GetProperty("detections");
    foreach (var defect in defects.EnumerateArray())
        Console.WriteLine($"{defect.GetProperty("class_name")} {defect.GetProperty("confidence")} at {defect.GetProperty("xyxy")}");
    Console.WriteLine(defects.GetArrayLength() == 0 ? "pass" : "REJECT");
    return defects.GetArrayLength() == 0 ? 0 : 1;
}
catch (Exception error) // a refusal, a timeout or no server: none of them is a clean part
{
    Console.WriteLine($"REJECT, not inspected: {error.Message}");
    return 2;
}
