import java.nio.file.Files;
import java.nio.file.Path;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Threads, garbage, and the two exceptions that the JVM gets from hardware faults. */
public class Tally {
    static int recurse(int depth) {
        return recurse(depth + 1) + 1;
    }

    public static void main(String[] arguments) throws Exception {
        var lengths = IntStream.range(0, 1_000_000).parallel().mapToObj(Integer::toString)
            .collect(Collectors.groupingBy(String::length, TreeMap::new, Collectors.counting()));
        Files.writeString(Path.of("lengths.txt"), lengths.toString());
        int missing = 0;
        for (int i = 0; i < 200_000; i++) {
            try {
                (i % 50_000 == 49_999 ? null : "text").length();
            } catch (NullPointerException expected) {
                missing++;
            }
        }
        try {
            recurse(0);
        } catch (StackOverflowError expected) {
            System.out.println("overflow caught");
        }
        System.gc();
        System.out.println(lengths + " " + missing);
    }
}
