// edgesdk for C#. Add this file to a 64-bit project for .NET 8 or .NET Framework 4.7.2, and put edgesdk.dll or
// libedgesdk.so beside the program. edgesdk.h describes the fields and the statuses.
using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;
using System.Text;

namespace EdgeSdk
{
    public enum Status
    {
        Ok, BadArgument, NoMemory, BadFile, WrongVersion, WrongProcessor, SelfCheckFailed,
        BadFrame, BadExposure, InferenceFailed, TooManyBoxes,
    }

    /// <summary>A model was not opened, or a frame was not inspected. The message says why, and what to do.</summary>
    public sealed class EdgeSdkException : Exception
    {
        internal EdgeSdkException(Status status, string message) : base(message) { Status = status; }
        public Status Status { get; }
    }

    /// <summary>A defect, in pixels of the frame.</summary>
    [StructLayout(LayoutKind.Sequential)]
    public struct Box
    {
        public float X1, Y1, X2, Y2, Confidence;
        public int ClassId;
        public float CenterX, CenterY, Width, Height, Angle;
        private readonly int truncated;
        /// <summary>The frame has more defects than the bundle's max_det allows.</summary>
        public bool Truncated => truncated != 0;
    }

    /// <summary>Open one for the life of your program. Any number of threads may share it.</summary>
    public sealed class Detector : IDisposable
    {
        private readonly Handle handle;
        private readonly int maxBoxes;

        public IReadOnlyList<string> ClassNames { get; }
        public string BundleId { get; }
        public string Precision { get; }
        public string InstructionSet { get; }
        /// <summary>In millimetres, or 0 if the bundle has no pixel size.</summary>
        public double PixelWidth { get; }
        public double PixelHeight { get; }

        /// <summary>Opens what `edgesdk export --to native` wrote. 0 threads takes one for each core.</summary>
        public Detector(string path, int threads = 0)
            : this(edgesdk_open(Encoding.UTF8.GetBytes(path + "\0"), threads, out Handle opened), opened) { }

        public Detector(byte[] file, int threads = 0)
            : this(edgesdk_open_memory(file, (UIntPtr)file.Length, threads, out Handle opened), opened) { }

        private Detector(Status status, Handle opened)
        {
            Check(status);
            handle = opened;
            var info = Marshal.PtrToStructure<Info>(edgesdk_describe(handle));
            var names = new string[info.ClassCount];
            for (int i = 0; i < names.Length; i++) names[i] = Text(Marshal.ReadIntPtr(info.ClassNames, i * IntPtr.Size));
            ClassNames = names;
            BundleId = Text(info.BundleId);
            Precision = Text(info.Precision);
            InstructionSet = Text(info.InstructionSet);
            PixelWidth = info.PixelWidth;
            PixelHeight = info.PixelHeight;
            maxBoxes = info.MaxBoxes;
        }

        /// <summary>The defects, best first, and none for a good part. A frame that was not inspected throws.</summary>
        public Box[] Predict(byte[] pixels, int width, int height, int channels = 1, int bitDepth = 8, bool isRgb = false)
            => PredictArray(pixels, width, height, channels, bitDepth, isRgb);

        public Box[] Predict(ushort[] pixels, int width, int height, int bitDepth, int channels = 1, bool isRgb = false)
            => PredictArray(pixels, width, height, channels, bitDepth, isRgb);

        /// <summary>For a camera's own buffer or a locked bitmap. The stride is in bytes.</summary>
        public Box[] Predict(IntPtr pixels, int width, int height, int stride, int channels = 1, int bitDepth = 8, bool isRgb = false)
        {
            var frame = new Frame
            {
                Pixels = pixels, Width = width, Height = height, Stride = (IntPtr)stride,
                Channels = channels, BitDepth = bitDepth, IsRgb = isRgb ? 1 : 0,
            };
            var boxes = new Box[maxBoxes];
            Check(edgesdk_predict(handle, ref frame, boxes, boxes.Length, out int count));
            Array.Resize(ref boxes, count);
            return boxes;
        }

        /// <summary>Calls that are running end first.</summary>
        public void Dispose() => handle.Dispose();

        private Box[] PredictArray(Array pixels, int width, int height, int channels, int bitDepth, bool isRgb)
        {
            // Rows with padding would be read as a slanted picture, so the size must be exact.
            long stride = (long)width * channels * (bitDepth > 8 ? 2 : 1), size = Buffer.ByteLength(pixels);
            if (stride > int.MaxValue || stride * height != size)
                throw new EdgeSdkException(Status.BadFrame,
                    $"The array has {size} bytes, but a {width}x{height} frame with {channels} channels of {bitDepth} bits has {stride * height}.");
            var pinned = GCHandle.Alloc(pixels, GCHandleType.Pinned);
            try { return Predict(pinned.AddrOfPinnedObject(), width, height, (int)stride, channels, bitDepth, isRgb); }
            finally { pinned.Free(); }
        }

        private static void Check(Status status)
        {
            if (status != Status.Ok) throw new EdgeSdkException(status, Text(edgesdk_last_error()));
        }

        private static string Text(IntPtr utf8)
        {
            var bytes = new List<byte>();
            for (byte next; (next = Marshal.ReadByte(utf8, bytes.Count)) != 0;) bytes.Add(next);
            return Encoding.UTF8.GetString(bytes.ToArray());
        }

        private sealed class Handle : SafeHandle
        {
            public Handle() : base(IntPtr.Zero, true) { }
            public override bool IsInvalid => handle == IntPtr.Zero;
            protected override bool ReleaseHandle() { edgesdk_close(handle); return true; }
        }

        [StructLayout(LayoutKind.Sequential)]
        private struct Frame
        {
            public IntPtr Pixels;
            public int Width, Height;
            public IntPtr Stride;
            public int Channels, BitDepth, IsRgb;
        }

        [StructLayout(LayoutKind.Sequential)]
        private struct Info
        {
            public IntPtr BundleId, Precision, InstructionSet, ClassNames;
            public int ClassCount, MaxBoxes, Threads, IsOriented;
            public double PixelWidth, PixelHeight;
        }

        private const string Library = "edgesdk";
        [DllImport(Library)] private static extern Status edgesdk_open(byte[] path, int threads, out Handle detector);
        [DllImport(Library)] private static extern Status edgesdk_open_memory(byte[] bytes, UIntPtr size, int threads, out Handle detector);
        [DllImport(Library)] private static extern Status edgesdk_predict(Handle detector, ref Frame frame, [Out] Box[] boxes, int capacity, out int count);
        [DllImport(Library)] private static extern IntPtr edgesdk_describe(Handle detector);
        [DllImport(Library)] private static extern void edgesdk_close(IntPtr detector);
        [DllImport(Library)] private static extern IntPtr edgesdk_last_error();
    }
}
