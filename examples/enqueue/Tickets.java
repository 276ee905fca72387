import java.io.Closeable;
import java.io.FileOutputStream;
import java.io.IOException;
import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Serializes the threads of one JVM with an enqueue at step scope, as a JZOS
 * program would with its Enqueue class. Other processes do not contend for it.
 *
 * <pre>DSFS_MOUNT=/data java Tickets.java</pre>
 */
public class Tickets {
    static volatile int issued;

    /** Waits for an exclusive enqueue. A FileInputStream would share it. */
    static Closeable obtain(String qname, String rname) throws IOException {
        return new FileOutputStream(System.getenv("DSFS_MOUNT") + "/.ctl/enq/step/" + qname + "/" + rname);
    }

    static Void issue() throws IOException, InterruptedException {
        try (Closeable enqueue = obtain("TICKETS", "next")) {
            int last = issued;
            Thread.sleep(1); // unserialized, another thread would now read the same number
            issued = last + 1;
        }
        return null;
    }

    public static void main(String[] args) throws Exception {
        ExecutorService threads = Executors.newFixedThreadPool(8);
        try {
            for (Future<Void> ticket : threads.invokeAll(Collections.<Callable<Void>>nCopies(200, Tickets::issue))) {
                ticket.get();
            }
        } finally {
            threads.shutdown();
        }
        System.out.println("issued " + issued + " tickets");
    }
}
