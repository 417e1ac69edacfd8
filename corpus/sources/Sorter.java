import com.sun.jna.Callback;
import com.sun.jna.Library;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import java.util.Arrays;

/** JNA unpacks its own library, calls the C library through it, and is called back. */
public class Sorter {
    public interface Order extends Callback {
        int invoke(Pointer left, Pointer right);
    }

    public interface C extends Library {
        void qsort(int[] items, long count, long size, Order order);
    }

    public static void main(String[] arguments) {
        int[] items = {9, 4, 7, 1};
        Native.load("c", C.class).qsort(items, 4, 4, (a, b) -> a.getInt(0) - b.getInt(0));
        System.out.println(Arrays.toString(items));
    }
}
