// Uses the JIT, precompiled assemblies, threads, the collector, a fault and a native library.
using System;
using System.IO;
using System.IO.Compression;
using System.Linq;
using System.Text.Json;
using System.Threading.Tasks;

var sums = await Task.WhenAll(Enumerable.Range(1, 4).Select(step => Task.Run(() =>
    Enumerable.Range(0, 200_000).Select(it => (it * step).ToString()).Sum(it => (long)it.Length))));
GC.Collect();
Console.WriteLine(JsonSerializer.Serialize(sums));

try {
    Console.WriteLine((args.Length > 9 ? "" : null).Length);
} catch (NullReferenceException) {
    Console.WriteLine("caught");
}

using (var packed = new GZipStream(File.Create("prose.gz"), CompressionLevel.Optimal))
    packed.Write(File.ReadAllBytes("prose.txt"));
